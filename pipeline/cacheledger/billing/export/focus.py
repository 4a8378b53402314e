"""The export of charges in the columns of FOCUS 1.2, the FinOps Open Cost and Usage Specification."""

from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import polars as pl

from cacheledger.billing.export.charge_rows import CHARGES
from cacheledger.billing.export.corrections import iter_billed_charges
from cacheledger.billing.export.writers import is_directory_path, write_chunks
from cacheledger.common.dates import get_day_start
from cacheledger.common.labels import UNUSED_TENANT
from cacheledger.lake.selection import Selection
from cacheledger.rates.rate_catalog import RateCatalog
from cacheledger.rates.units import MILLION
from cacheledger.stages.reconcile.bills import UNKNOWN_NAME
from cacheledger.tables.contracts import MONEY, TIMESTAMP, ZERO_USD

_FOCUS_CHUNK_ROWS = 25_000
_NULL_STRING = pl.lit(None, pl.String)
_IS_USAGE = pl.col("category") == "Usage"
_HAS_PRICE = pl.col("category").is_in(["Usage", "Purchase"])
# The developers of models that other providers host, and a pattern for the ids of their models.
_MODEL_PATTERNS_BY_PUBLISHER = {
    "deepseek": "deepseek",  # its distilled models also have the names of their base models
    "anthropic": "claude",
    "openai": r"gpt-|(^|/)o\d|whisper|text-embedding-(3|ada)",
    "google": "gemini|gemma",
    "meta": "llama",
    "mistral": "mistral|mixtral|codestral|pixtral",
    "amazon": r"\b(nova|titan)-",
    "cohere": r"cohere|\bcommand-",
    "xai": "grok",
    "moonshot": "kimi",
    "alibaba": "qwen",
}


def export_focus(selection: Selection, rate_catalog: RateCatalog, output_path: Path) -> dict[Path, int]:
    """Write the charges in `selection` as FOCUS, and return the row count by file path.

    Args:
        selection: The days and tenant to export. With a tenant, every cost is what that tenant pays.
        rate_catalog: Supplies the list rates and the fixed costs.
        output_path: A file, which is CSV unless its name ends in `.parquet`, or a directory for `focus.csv`.
    """
    path = output_path / "focus.csv" if is_directory_path(output_path) else output_path

    def convert_charges(charges: pl.DataFrame) -> pl.DataFrame:
        return _convert_to_focus(charges, selection.lake.zone, is_for_tenant=selection.tenant is not None)

    schema = convert_charges(CHARGES.create_empty()).schema
    chunks = (
        convert_charges(chunk)
        for charges in iter_billed_charges(selection, rate_catalog)
        for chunk in charges.iter_slices(_FOCUS_CHUNK_ROWS)
    )
    return {path: write_chunks(path, schema, chunks, is_parquet=path.suffix == ".parquet")}


def _convert_to_focus(charges: pl.DataFrame, zone: ZoneInfo, *, is_for_tenant: bool) -> pl.DataFrame:
    """Return one FOCUS row for each of `charges`.

    Args:
        charges: Rows with the columns of `CHARGES`.
        zone: The time zone in which the days of charge and billing periods begin.
        is_for_tenant: Whether to omit the labels that a tenant's charges do not have.
    """
    dates = charges.select("day", "billing_month").unique()

    def look_up_day_start(day: pl.Expr) -> pl.Expr:
        """Map `day` to its first instant. A cast would fail on a day whose midnight is skipped by a clock change."""
        distinct_days = dates.select(day.unique().sort()).to_series()
        day_starts = pl.Series([get_day_start(value, zone) for value in distinct_days], dtype=TIMESTAMP)
        return pl.lit(day_starts).gather(pl.lit(distinct_days).search_sorted(day))

    provider = pl.col("provider").fill_null(UNKNOWN_NAME)
    service = pl.coalesce("fixed_cost", "model", pl.lit(UNKNOWN_NAME))
    sku = pl.concat_str(provider, service, "part", separator="/")
    is_token_charge = pl.col("unit") == "Tokens"
    millions_consumed = pl.col("consumed") * pl.lit(Decimal(1) / MILLION, MONEY)
    pricing_quantity = pl.when(is_token_charge).then(millions_consumed).otherwise("consumed")
    pricing_unit = pl.when(is_token_charge).then(pl.lit(f"{MILLION} Tokens")).otherwise("unit")
    # Unit prices are averages: one row can combine long prompts, audio and several cache TTLs, each at its own rate.
    # A correction has no unit price.
    price_divisor = pl.when(pl.col("correction").is_null(), _HAS_PRICE, pricing_quantity != 0).then(pricing_quantity)
    list_price, contracted_price = pl.col("listed") / price_divisor, pl.col("contracted") / price_divisor
    is_committed_usage = _IS_USAGE & pl.col("commitment").is_not_null()
    is_unused = is_committed_usage & (pl.col("tenant") == UNUSED_TENANT)
    pricing_category = pl.when(is_committed_usage).then(pl.lit("Committed")).otherwise(pl.lit("Standard"))
    is_recurring = pl.col("part").is_in(["subscription", "shared", "commitment"])
    label_columns = (
        {}
        if is_for_tenant
        else {"x_CostCenter": "cost_center", "x_Route": "route", "x_PromptVersion": "prompt_version"}
    )
    return charges.select(
        BilledCost=pl.col("billed"),
        EffectiveCost=pl.col("effective"),
        ContractedCost=pl.col("contracted"),
        ListCost=pl.col("listed"),
        BillingCurrency=pl.lit("USD"),
        BillingAccountId=provider,
        BillingAccountName=provider,
        SubAccountId=pl.col("tenant"),
        SubAccountName=pl.col("tenant"),
        BillingPeriodStart=look_up_day_start(pl.col("billing_month")),
        BillingPeriodEnd=look_up_day_start(pl.col("billing_month").dt.offset_by("1mo")),
        ChargePeriodStart=look_up_day_start(pl.col("day")),
        ChargePeriodEnd=look_up_day_start(pl.col("day").dt.offset_by("1d")),
        ChargeCategory=pl.col("category"),
        ChargeClass=pl.col("correction"),
        ChargeFrequency=pl.when(is_recurring).then(pl.lit("Recurring")).otherwise(pl.lit("Usage-Based")),
        ChargeDescription=pl.concat_str("meter", service, separator=": "),
        **_build_commitment_columns(is_unused),
        ConsumedQuantity=pl.when(_IS_USAGE, ~is_unused).then("consumed"),
        ConsumedUnit=pl.when(_IS_USAGE, ~is_unused).then("unit"),
        PricingCategory=pl.when(_HAS_PRICE).then(pricing_category),
        PricingQuantity=pl.when(_HAS_PRICE).then(pricing_quantity),
        PricingUnit=pl.when(_HAS_PRICE).then(pricing_unit),
        ListUnitPrice=list_price,
        ContractedUnitPrice=contracted_price,
        PricingCurrency=pl.lit("USD"),
        PricingCurrencyListUnitPrice=list_price,
        PricingCurrencyContractedUnitPrice=contracted_price,
        PricingCurrencyEffectiveCost=pl.col("effective"),
        ProviderName=provider,
        PublisherName=pl.coalesce(_find_publisher(charges["model"]), provider),
        InvoiceIssuerName=provider,
        InvoiceId=_NULL_STRING,
        RegionId=pl.col("region"),
        RegionName=pl.col("region"),
        ServiceCategory=pl.lit("AI and Machine Learning"),
        ServiceSubcategory=pl.lit("Generative AI"),
        ServiceName=service,
        SkuId=sku,
        SkuMeter=pl.col("meter"),
        SkuPriceId=pl.concat_str(sku, "service_tier", separator="/", ignore_nulls=True),
        SkuPriceDetails=pl.struct(x_ServiceTier="service_tier").struct.json_encode(),
        Tags=_encode_tags(["tenant", *label_columns.values()]),
        **label_columns,
        x_ServiceTier=pl.col("service_tier"),
        x_FixedCost=pl.col("fixed_cost"),
    )


def _build_commitment_columns(is_unused: pl.Expr) -> dict[str, pl.Expr]:
    """Return the commitment discount columns. A subscription is measured in days, and a commitment in dollars."""
    is_spend = pl.col("part") == "commitment"
    quantity = pl.when(is_spend).then(pl.col("billed") + pl.col("effective")).when(part="subscription").then("consumed")
    status = pl.when(is_unused).then(pl.lit("Unused")).when(_IS_USAGE).then(pl.lit("Used"))

    def choose_text(spend_text: str, subscription_text: str) -> pl.Expr:
        return pl.when(is_spend).then(pl.lit(spend_text)).otherwise(pl.lit(subscription_text))

    columns = {
        "Id": pl.col("commitment"),
        "Name": pl.col("commitment"),
        "Category": choose_text("Spend", "Usage"),
        "Type": choose_text("Minimum Spend", "Subscription"),
        "Status": status,
        "Quantity": quantity.otherwise(ZERO_USD),
        "Unit": choose_text("USD", "Days"),
    }
    is_committed = pl.col("commitment").is_not_null()
    return {f"CommitmentDiscount{name}": pl.when(is_committed).then(value) for name, value in columns.items()}


def _find_publisher(models: pl.Series) -> pl.Expr:
    """Return the developer of each row's model, which is one of `models`, or null if it is not known."""
    names = models.drop_nulls().unique()
    publishers = pl.coalesce(
        pl.when(pl.first().str.contains(f"(?i){pattern}")).then(pl.lit(publisher))
        for publisher, pattern in _MODEL_PATTERNS_BY_PUBLISHER.items()
    )
    return pl.col("model").replace_strict(names, names.to_frame().select(publishers).to_series(), default=_NULL_STRING)


def _encode_tags(label_names: list[str]) -> pl.Expr:
    """Return a JSON object with the columns `label_names`, followed by the members of the object in `tags`."""
    labels = pl.struct(label_names).struct.json_encode()
    return pl.coalesce(labels.str.strip_suffix("}") + "," + pl.col("tags").str.strip_prefix("{"), labels)
