import pytest

from orchestrator.concurrency.controller import Load
from orchestrator.concurrency.gauges import Fleet, Page, read_page

VLLM = """\
# HELP vllm:num_requests_running Number of requests in model execution batches.
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0",model_name="a b}c"} 3.0
vllm:num_requests_running{engine="1",model_name="a b}c"} 4.0
vllm:num_requests_waiting{engine="0",model_name="a b}c"} 0.0
vllm:num_requests_waiting{engine="1",model_name="a b}c"} 2.0
vllm:num_requests_waiting_by_reason{engine="1",reason="capacity"} 2.0
vllm:KV{engine="0"} 0.25
vllm:KV{engine="1"} 0.75
# TYPE vllm:num_preemptions_total counter
vllm:num_preemptions_total{engine="0"} 1.0
vllm:num_preemptions_total{engine="1"} 5.0
vllm:num_preemptions_created{engine="1"} 1.7e+09
vllm:e2e_request_latency_seconds_bucket{le="+Inf"} 99.0
"""


@pytest.mark.parametrize("name", ["kv_cache_usage_perc", "gpu_cache_usage_perc"])
def test_vllm_is_read_under_either_kv_name_with_counts_added_and_the_fullest_cache_kept(name):
    assert read_page(VLLM.replace("KV", name).encode()) == Page(running=7, waiting=2, kv=0.75, preemptions=6)


def test_sglang_is_read():
    page = b"""sglang:token_usage{tp_rank="0"} 0.5
sglang:num_running_reqs{tp_rank="0"} 8
sglang:num_running_reqs_offline_batch{tp_rank="0"} 100
sglang:num_queue_reqs{tp_rank="0"} 1
sglang:num_retracted_requests_total{tp_rank="0"} 2"""
    assert read_page(page) == Page(8, 1, 0.5, 2)


def test_llama_cpp_reports_no_cache_which_is_not_an_empty_one():
    assert read_page(b"llamacpp:requests_processing 4\nllamacpp:requests_deferred 9\n") == Page(4, 9, None, 0)


def test_line_endings_a_bom_timestamps_and_broken_lines_change_nothing():
    page = (
        b"\xef\xbb\xbfllamacpp:requests_processing 4 1700000000000\r\n\xff junk\r\n"
        b'llamacpp:requests_deferred{a="\r\nllamacpp:requests_deferred 9\r\nllamacpp:kv_cache_usage_ratio NaN\r\n'
    )
    assert read_page(page) == Page(4, 9, None, 0)


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b'{"detail":"Not Found"}',
        b"<html>vllm:num_requests_running 0</html>",
        b"process_cpu_seconds_total 1\n",
        b"# TYPE vllm:num_requests_running gauge\n# TYPE vllm:num_requests_waiting gauge\n",
        b"vllm:num_requests_running 5\n",
        b"vllm:num_requests_running NaN\nvllm:num_requests_waiting -1\n",
        b"vllm:num_requests_running\nvllm:num_requests_waiting{ 1\n",
    ],
)
def test_a_page_without_the_gauges_is_no_data(body):
    assert read_page(body) is None


def test_replicas_add_up_and_only_new_preemptions_count_even_across_a_restart():
    fleet = Fleet()
    assert fleet.load(0, {0: Page(4, 0, 0.2, 500), 1: Page(6, 1, 0.7, 10)}) == Load(10, 1, 0.7, 0)
    assert fleet.load(1, {0: Page(4, 0, 0.2, 0), 1: Page(6, 1, 0.7, 13)}).preempted == 3


def test_a_silent_replica_is_missed_for_a_while_and_a_silent_fleet_is_no_data():
    fleet, page = Fleet(), Page(4, 0, 0.2, 0)
    assert not fleet.load(0, {0: page, 1: page}).partial
    assert fleet.load(1, {0: page}).partial
    assert not fleet.load(60, {0: page}).partial
    assert fleet.load(61, {}) is None
