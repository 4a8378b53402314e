"""The published project that the export and SQL tests read.

Per million tokens, the default model costs $3 for input, $0.30 for cache reads, $3.75 for cache writes and $15 for
output.
"""

from support.builders import make_chat_completion, make_message, make_record
from support.project import Project

TOKEN_COUNTS = {"uncached": 1_000_000, "read": 2_000_000, "written": 4_000_000, "output": 100_000}
FORMULA_TENANTS = ["=1+1", "+1", "-1", "@SUM(A1)"]


def create_export_project(directory):
    """Return a project in `directory` that has published list, contract, stated and unpriced costs."""
    project = Project(directory)
    project.write_settings(top_level='timezone = "America/New_York"')
    project.write_rates(
        "provider,model,effective_from,tenant,input,output,discount_percent",
        "anthropic,claude-sonnet-4-6,2026-01-01,negotiated,1,0,",
        "anthropic,*,2026-01-01,discount,,,20",
    )
    project.write_log(
        *(make_record(make_message(**TOKEN_COUNTS), tenant=tenant) for tenant in ("list", "negotiated", "discount")),
        make_record(make_message(**TOKEN_COUNTS), tenant="list", region="nowhere", service_tier="unknown-tier"),
        make_record(make_message(5000, model="unknown-model"), tenant="list"),
        make_record(make_chat_completion(1000, model="openai/gpt-4o", cost=0.004), "openrouter", tenant="stated"),
        make_record(make_chat_completion(1000, model="unknown-model", cost=0.5), "openrouter", tenant="mixed"),
        make_record(make_chat_completion(7000, model="unknown-model"), "openrouter", tenant="mixed"),
        *(
            make_record(make_message(0, written=1000), tenant=tenant, timestamp="2026-11-01")
            for tenant in FORMULA_TENANTS
        ),
    )
    assert project.run_pipeline().ok
    return project
