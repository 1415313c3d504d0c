"""Writes dashboards/*.json beside this file, or into the folder that it is given.

Each query takes the `max` or the `sum` over the service's replicas, so a change of leader breaks no line.
"""

import sys
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DataSourceRef,
    ValueMap,
    ValueMappingResult,
    VariableRefresh,
    VariableSort,
)

SOURCE = DataSourceRef(type_val="prometheus", uid="${datasource}")
Panel = timeseries.Panel | stat.Panel


def graph(title: str, about: str, unit: str, *queries: tuple[str, str], least: float | None = 0) -> timeseries.Panel:
    """Each query comes with its legend. Gaps stay gaps: an unknown value is not zero."""
    panel = timeseries.Panel().title(title).description(about).unit(unit).datasource(SOURCE)
    for name, (query, legend) in zip("ABCD", queries, strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(query).legend_format(legend))
    return (panel if least is None else panel.min(least)).no_value("unknown").span_nulls(False).span(8).height(8)


def figure(title: str, about: str, unit: str, query: str) -> stat.Panel:
    panel = stat.Panel().title(title).description(about).unit(unit).datasource(SOURCE).no_value("unknown")
    return panel.with_target(prometheus.Dataquery().ref_id("A").expr(query).instant()).span(6).height(4)


def by(label: str, series: str) -> tuple[str, str]:
    return f"max by ({label}) ({series})", " ".join("{{" + each + "}}" for each in label.split(", "))


def a_minute(label: str, counter: str) -> tuple[str, str]:
    return f"60 * sum by ({label}) (rate({counter}[$__rate_interval]))", "{{" + label + "}}"


def quantile(share: float, histogram: str, label: str = "") -> tuple[str, str]:
    buckets = f"sum by ({', '.join(filter(None, ['le', label]))}) (rate({histogram}_bucket[$__rate_interval]))"
    return f"histogram_quantile({share}, {buckets})", f"{share:.0%}" + (label and " {{" + label + "}}")


def ranked(order: str, label: str, metric: str) -> tuple[str, str]:
    query, legend = by(label, metric + '{basis="predicted"}')
    return f"{order}(5, {query})", legend


def withheld() -> stat.Panel:
    about = "If so, PrivateData hides most panels. Give Prometheus the output of slurm-hetero metrics-token."
    return figure("Metrics withheld", about, "bool_yes_no", "max(hetero_metrics_withheld)").span(24).height(3)


def board(uid: str, title: str, *panels: Panel) -> dashboard.Dashboard:
    links = dashboard.DashboardLink("slurm-hetero").type("dashboards").tags(["slurm-hetero"]).keep_time(True)  # type: ignore[arg-type]
    built = dashboard.Dashboard(f"slurm-hetero: {title}").uid(f"hetero-{uid}").tags(["slurm-hetero"]).link(links)
    built.refresh("30s").time("now-6h", "now")
    built.with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
    for number, panel in enumerate([*panels, withheld()], 1):
        built.with_panel(panel.id(number))
    return built


def fairness(scope: str, selector: str = "") -> list[Panel]:
    return [
        graph(title, about, "none", by("basis", f"hetero_{scope}{metric}{selector}"))
        for title, about, metric in (
            ("Fairness", "Least slowdown over greatest among running jobs. 1 is even.", "fairness_ratio"),
            ("Jain's index", "Of running jobs' speeds. 1 is even.", "jain_index"),
            ("Worst slowdown", "A job's time now over its time alone.", "worst_slowdown_ratio"),
            ("Weighted speedup", "The work that a node does, in jobs running alone.", "weighted_speedup_ratio"),
        )
    ]


def cluster() -> dashboard.Dashboard:
    return board(
        "cluster",
        "cluster fairness",
        figure("Running jobs", "Marked or not.", "short", "max(hetero_running_jobs)"),
        figure("Fairness now", "Predicted.", "none", 'max(hetero_fairness_ratio{basis="predicted"})'),
        figure("Stale agents", "Usable nodes with no fresh sample.", "short", "max(hetero_stale_agents)"),
        figure("Policy errors", "Nodes whose agent's file is invalid.", "short", "max(hetero_policy_errors)"),
        *fairness(""),
        graph("Least fair nodes", "Predicted.", "none", ranked("bottomk", "node", "hetero_node_fairness_ratio")),
        graph(
            "Most slowed accounts",
            "Each one's worst predicted slowdown.",
            "none",
            ranked("topk", "account", "hetero_account_worst_slowdown_ratio"),
        ),
        graph("Device share", "Of running jobs.", "percentunit", by("device", "hetero_device_share_ratio")),
        graph("Devices", "The nodes that have each.", "short", by("device", "hetero_device_nodes")),
        graph(
            "Slowdown of finished jobs",
            "As measured.",
            "none",
            *(quantile(share, "hetero_job_slowdown_ratio") for share in (0.5, 0.9)),
        ),
        graph(
            "Added wait",
            "In the gate, for a better slot, and on a node where Slurm did not start the job.",
            "s",
            *(quantile(share, "hetero_added_wait_seconds", "cause") for share in (0.5, 0.9)),
        ),
        graph(
            "Jobs put back",
            "In a minute. They were steered to start, and did not.",
            "short",
            ("60 * sum(rate(hetero_put_back_jobs_total[$__rate_interval]))", "jobs"),
        ),
        graph(
            "Room left idle",
            "The share of all cores that were free for a job that was made to wait.",
            "percentunit",
            ("sum(rate(hetero_idle_room_core_seconds_total[$__rate_interval])) / max(hetero_cores)", "cores"),
        ),
        graph(
            "Idle GPUs",
            "Held by jobs, and not used: in all, and on the five nodes with the most.",
            "short",
            ("sum(max by (node) (hetero_node_idle_gpus))", "all"),
            ("topk(5, max by (node) (hetero_node_idle_gpus))", "{{node}}"),
        ),
        graph(
            "Jobs in trouble",
            "They will miss their limit, have stalled, or leave a GPU idle.",
            "short",
            by("trouble", "hetero_troubled_jobs"),
        ),
        graph("Notices", "To those jobs' owners, a minute.", "short", a_minute("result", "hetero_notices_total")),
    )


def gain() -> dashboard.Dashboard:
    typical = "The typical placed job, against one that was left to Slurm."
    measures = {
        "run_time": ("Run time", typical),
        "lost_jobs": ("Lost jobs", "The share of placed jobs that are lost, less that of the jobs left to Slurm."),
        "billing": ("Billing", typical),
    }
    words = {"1": ("better when placed", "green"), "0": ("not yet clear", "text"), "-1": ("worse when placed", "red")}
    verdicts = ValueMap({value: ValueMappingResult(text, colour) for value, (text, colour) in words.items()})
    waits = (
        "Waits are left out: both groups share one queue. They also compete for the fast devices, so this is what a "
        "job gains among the others, and not what the whole site gains."
    )
    return (
        board(
            "gain",
            "measured gain",
            *(
                figure(title, waits, "none", f'max(hetero_holdout_verdict{{measure="{measure}"}})')
                .mappings([verdicts])
                .no_value("no comparison yet")
                .span(8)
                for measure, (title, _) in measures.items()
            ),
            *(
                graph(
                    f"{title}, with a 95% interval",
                    f"{about} Below 0 is a gain. The interval allows for a look every day.",
                    "percentunit",
                    by("bound", f'hetero_holdout_change_ratio{{measure="{measure}"}}'),
                    least=None,
                )
                for measure, (title, about) in measures.items()
            ),
            graph(
                "Submissions compared",
                "Those that have ended within keep_days. An array counts once.",
                "short",
                by("group", "hetero_holdout_submissions"),
            ).span(12),
            graph(
                "Share left to Slurm",
                "Of new marked jobs. Set holdout in the policy.",
                "percentunit",
                ("max(hetero_holdout_share_ratio)", "share"),
            ).span(12),
        )
        .time("now-30d", "now")
        .refresh("15m")
    )


def node() -> dashboard.Dashboard:
    own = '{node="${node}"}'
    nodes = dashboard.QueryVariable("node").label("Node").datasource(SOURCE)
    nodes.query("label_values(hetero_node_pressure_ratio, node)")
    nodes.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED).sort(VariableSort.NATURAL_ASC)
    return board(
        "node",
        "one node",
        graph(
            "Pressure", "How full each resource is.", "percentunit", by("resource", f"hetero_node_pressure_ratio{own}")
        ),
        *fairness("node_", own),
        graph(
            "Faults",
            "An invalid policy file, and sources that have failed or hang. Empty while there is none.",
            "short",
            (f"max(hetero_node_policy_error{own})", "policy file"),
            by("source, state", f"hetero_node_source_fault{own}"),
        ).no_value("none, or withheld"),
    ).with_variable(nodes)


def health() -> dashboard.Dashboard:
    age = "time() - max(hetero_last_pass_timestamp_seconds)"
    return board(
        "health",
        "predictor and service",
        figure("Leaders", "Replicas that place jobs. It should be 1.", "short", "sum(hetero_leader)"),
        figure("Switched off", "The kill switch.", "bool_yes_no", "max(hetero_switched_off and hetero_leader == 1)"),
        figure("Last poll", "Since Slurm last answered.", "s", age),
        figure("Only spreading", "While predictions are poor.", "bool_yes_no", "max(hetero_prediction_fallback)"),
        graph(
            "Prediction error",
            "On recent jobs, beside the error of ignoring neighbours.",
            "percentunit",
            by("model", "hetero_prediction_error_ratio"),
        ),
        graph(
            "Interval coverage",
            "Recent jobs inside their 90% interval.",
            "percentunit",
            ("max(hetero_prediction_coverage_ratio)", "inside"),
        ),
        graph("Runs", "That the predictor is fitted to.", "short", ("max(hetero_model_runs)", "runs")),
        graph("Decisions", "A minute.", "short", a_minute("outcome", "hetero_decisions_total")),
        graph("Fail-opens", "Undecided jobs, a minute.", "short", a_minute("reason", "hetero_fail_opens_total")),
        graph("Job updates", "Sent to Slurm, a minute.", "short", a_minute("result", "hetero_job_updates_total")),
        graph(
            "Decision time",
            "The target is 3 ms.",
            "s",
            *(quantile(share, "hetero_decision_seconds") for share in (0.5, 0.99)),
        ),
        graph("Errors", "In the service, a minute.", "short", a_minute("part", "hetero_errors_total")),
        graph("Nodes", "In each mode.", "short", by("mode", "hetero_nodes")),
        graph("Sources", "Nodes on which each works.", "short", by("source", 'hetero_source_nodes{state="ok"}')),
        graph("Loop lag", "Since each replica's loop last turned.", "s", by("instance", "hetero_loop_lag_seconds")),
        graph(
            "Records in Redis",
            "The oldest are dropped at the limit.",
            "bytes",
            by("kind", "hetero_store_bytes"),
            ("max(hetero_store_limit_bytes)", "limit"),
        ),
        graph(
            "Memory",
            "Of each replica.",
            "bytes",
            by("instance", "process_resident_memory_bytes and hetero_leader"),
        ),
    )


def main(folder: Path) -> None:
    for build in (cluster, gain, node, health):
        text = JSONEncoder(sort_keys=True, indent=1).encode(build().build())
        (folder / f"{build.__name__}.json").write_text(text + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).with_name("dashboards"))
