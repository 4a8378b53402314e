"""Price a batch of days and compute their daily marts in chunks."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl

from cacheledger.common.concurrency import prefetch_items
from cacheledger.common.fingerprints import BUILD_VERSION
from cacheledger.lake.records import Balance, Commit
from cacheledger.rates.model_rates import CallModelKey
from cacheledger.stages.aggregate.charge_items import ChargeItemAggregator
from cacheledger.stages.aggregate.charges import ChargeCalculator
from cacheledger.stages.aggregate.hourly import HourlyAggregator
from cacheledger.stages.aggregate.quality import DataQualityAggregator
from cacheledger.stages.aggregate.rates_in_use import RateCollector
from cacheledger.stages.aggregate.tasks import TaskAggregator
from cacheledger.stages.cache_analysis.analyzer import CacheAnalyzer
from cacheledger.stages.cache_analysis.timeline import Timeline
from cacheledger.stages.cache_analysis.write_allocation import add_allocated_cost
from cacheledger.stages.normalize.deduplication import CallDeduplicator
from cacheledger.stages.normalize.record_counts import expand_repeats
from cacheledger.stages.planning import LakeSnapshot
from cacheledger.stages.price.cache_storage import price_storage
from cacheledger.stages.price.costs import price_calls
from cacheledger.stages.price.quote_cache import QuoteCache
from cacheledger.stages.price.rated_costs import explode_iterations
from cacheledger.stages.price.subscriptions import add_selector_ids
from cacheledger.tables.contracts import TableChunk, get_contract
from cacheledger.tables.rollups import Rollup


class DailyMartBuilder:
    """Computes the daily marts and commit records of `days` from `snapshot`, in bounded memory."""

    def __init__(self, snapshot: LakeSnapshot, days: list[date]) -> None:
        self.deduplicator = CallDeduplicator(snapshot.usage, snapshot.parts_by_day, days)
        self.quote_cache = QuoteCache(snapshot.rate_catalog)
        self._snapshot = snapshot
        self._marts = snapshot.lake.schemas.marts
        self._chargeback = snapshot.rate_catalog.chargeback
        storage_usage = [snapshot.storage_by_day[day] for day in days if day in snapshot.storage_by_day]
        storage_costs = snapshot.rate_catalog.dimensions.add_columns(
            price_storage(storage_usage, snapshot.rate_catalog)
        )
        self._storage_costs = add_selector_ids(storage_costs, snapshot.rate_catalog)
        shard_count = self.deduplicator.shard_count
        self._charges = ChargeCalculator(self._marts["cost_daily"], self._chargeback, shard_count)
        self._charge_items = ChargeItemAggregator(self._marts["charge_daily"], self.quote_cache, shard_count)
        self._hourly_costs = HourlyAggregator(self._marts["cost_hourly"], snapshot.lake.zone, shard_count)
        self._rates = RateCollector(self._marts["rates"], self.quote_cache)
        self._models_by_day: dict[date, set[CallModelKey]] = defaultdict(set)
        self._lookback_digests: dict[date, str] = {}

    def iter_chunks(self) -> Iterator[TableChunk]:
        """Yield the rows of every daily mart in chunks. A batch that fits in memory yields one sorted chunk of each."""
        schemas, shard_count = self._snapshot.lake.schemas, self.deduplicator.shard_count
        timeline = Timeline(self.deduplicator, self.quote_cache)
        data_quality = DataQualityAggregator(self._marts["data_quality"], shard_count)
        tasks = TaskAggregator(self._marts["task_daily"], shard_count)
        rollups = [Rollup(mart, schemas, shard_count) for mart in schemas.list_daily_rollups("request_costs")]

        yield from self._iter_request_costs(timeline, data_quality, tasks, rollups)
        yield from self._iter_rejects(data_quality)
        data_quality.add_unpriced(self._storage_costs)
        yield from data_quality.iter_chunks()
        yield from tasks.iter_chunks()
        self._hourly_costs.add_rows(self._storage_costs)
        yield from self._hourly_costs.iter_chunks()
        self._rates.add_storage(self._storage_costs)
        yield self._rates.make_chunk()

        analyzer = CacheAnalyzer(timeline, self._charge_write_adjustments)
        yield from self._iter_cache_marts(analyzer)
        yield from self._iter_rollups(rollups, analyzer.write_adjustments)
        self._charge_items.add_storage(self._storage_costs)
        yield from self._charge_items.iter_chunks()

    def make_commit(self, day: date) -> Commit:
        """Return the record of the inputs that `day` was built from. Call this after `iter_chunks` is exhausted."""
        snapshot = self._snapshot
        models = sorted(self._models_by_day[day])
        day_bounds = snapshot.get_day_bounds(day)
        storage_usd = self._storage_costs.filter(day=day)["cost_usd"].sum() if len(self._storage_costs) else 0
        return Commit(
            day=day,
            inputs_digest=snapshot.get_inputs_digest(day),
            adjacent_digest=snapshot.get_adjacent_digest(day),
            duplicates_digest=self.deduplicator.duplicates_digests[day],
            lookback_digest=self._lookback_digests[day],
            rates_digest=snapshot.get_rates_digest(day, models),
            models=models,
            owners_digest=snapshot.rate_catalog.owners.compute_digest(*day_bounds),
            markups_digest=snapshot.rate_catalog.markups.compute_digest(*day_bounds),
            expectations_digest=snapshot.expectations_digest,
            dimension_digests=snapshot.get_dimension_digests(day),
            schemas_digest=snapshot.lake.schemas.daily_schemas_digest,
            selector_ids=snapshot.rate_catalog.list_selector_ids(day),
            build_version=BUILD_VERSION,
            built_at=datetime.now(UTC),
            balance=Balance(
                records=snapshot.count_day_records(day), duplicates=self.deduplicator.duplicate_counts[day]
            ),
            storage_usd=Decimal(storage_usd),
            uncharged_call_count=self._charge_items.uncharged_call_counts[day],
        )

    def _iter_request_costs(
        self, timeline: Timeline, data_quality: DataQualityAggregator, tasks: TaskAggregator, rollups: list[Rollup]
    ) -> Iterator[TableChunk]:
        """Price and yield each chunk of calls, and add it to `timeline`, `data_quality`, `tasks` and `rollups`."""
        rollup_keys = [column for rollup in rollups for column in rollup.mart.key]
        for unpriced_calls in prefetch_items(self.deduplicator.iter_chunks()):
            calls = price_calls(unpriced_calls, self.quote_cache)
            calls = self._snapshot.rate_catalog.dimensions.add_columns(calls)
            yield self._marts["request_costs"].make_chunk(calls)
            tasks.add_calls(calls)
            self._hourly_costs.add_rows(calls)
            self._rates.add_calls(calls)
            calls = calls.with_columns(has_list_cost=pl.col("list_cost_usd").is_not_null())
            self._charges.add_sell_prices(calls)
            self._charge_items.add_calls(calls)
            sums = timeline.add_calls(self._charges.add_row_hashes(calls), rollup_keys)
            for rollup in rollups:
                rollup.add_rows(sums)
            data_quality.add_unpriced(calls)
            data_quality.add_drift(calls)
            if calls["requested_model"].null_count() < len(calls):
                self._record_models(calls)
            has_iterations = calls["legs"].null_count() < len(calls)
            if has_iterations:
                self._record_models(explode_iterations(calls))

    def _iter_rejects(self, data_quality: DataQualityAggregator) -> Iterator[TableChunk]:
        """Yield the rejected records, and count the skipped records in `data_quality`."""
        mart = self._marts["rejects"]
        for records in self.deduplicator.iter_excluded_records():
            yield mart.make_chunk(expand_repeats(records.filter(outcome="rejected")).sort(list(mart.columns)))
            data_quality.add_skipped(self._chargeback.assign_owners(records.filter(outcome="skipped")))

    def _charge_write_adjustments(self, adjustments: pl.DataFrame) -> None:
        self._charges.add_write_adjustments(adjustments)
        self._charge_items.add_write_adjustments(adjustments)

    def _iter_cache_marts(self, analyzer: CacheAnalyzer) -> Iterator[TableChunk]:
        """Yield `prefix_daily` and `cache_misses` from `analyzer`, and keep its digests for the commits."""
        yield from map(self._marts["prefix_daily"].make_chunk, analyzer.iter_prefix_daily())
        yield from map(self._marts["cache_misses"].make_chunk, analyzer.iter_cache_misses())
        self._lookback_digests = analyzer.get_lookback_digests()

    def _iter_rollups(self, rollups: list[Rollup], write_adjustments: pl.DataFrame) -> Iterator[TableChunk]:
        """Yield `rollups` with cache storage and charges, and with `write_adjustments` in `tenant_daily`."""
        # The empty frames add every column that a rollup can select, as nulls.
        empty_frames = [self._marts["request_costs"].create_empty(), get_contract("measures").create_empty()]
        empty_frames.append(self._marts["allocation_basis"].create_empty())
        storage_costs = pl.concat([*empty_frames, self._storage_costs], how="diagonal_relaxed")
        self._charges.add_sell_prices(storage_costs)
        for rollup in rollups:
            rollup.add_rows(storage_costs)
            iter_charged = self._charges.iter_cost_daily if rollup.mart.name == "cost_daily" else None
            for mart, rows in rollup.iter_results(iter_charged):
                if mart.name == "cost_daily":
                    self._record_models(rows)
                elif mart.name == "tenant_daily":
                    rows = self._charges.add_tenant_charges(add_allocated_cost(rows, write_adjustments))
                yield mart.make_chunk(rows)

    def _record_models(self, rows: pl.DataFrame) -> None:
        """Record the models in `rows` by day, so that each commit lists those whose rates it depends on."""
        keys = rows.select("day", "provider", "model", pl.selectors.by_name("requested_model", require_all=False))
        for day, provider, model, *requested_names in keys.unique().iter_rows():
            key = provider or "", model or ""
            self._models_by_day[day].add(key)
            self._models_by_day[day].update((*key, name) for name in requested_names if name not in (None, model))
