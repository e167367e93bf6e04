"""The built-in tasksets, written on the public API alone."""

BUILT_IN = {
    "aime25": "evalstream.tasksets.benchmarks.competition_math:AIME25",
    "aime26": "evalstream.tasksets.benchmarks.competition_math:AIME26",
    "arithmetic": "evalstream.tasksets.synthetic.arithmetic:Arithmetic",
    "dataset": "evalstream.tasksets.dataset:Dataset",
    "gsm8k": "evalstream.tasksets.benchmarks.gsm8k:GSM8K",
    "harbor": "evalstream.adapters.harbor:Harbor",
    "kuhn-poker": "evalstream.tasksets.synthetic.kuhn_poker:KuhnPoker",
    "lifelong": "evalstream.tasksets.synthetic.lifelong:Lifelong",
    "lm-eval": "evalstream.adapters.lm_eval:LMEval",
    "math500": "evalstream.tasksets.benchmarks.competition_math:Math500",
    "reasoning-gym": "evalstream.adapters.reasoning_gym:ReasoningGym",
    "reverse-text": "evalstream.tasksets.synthetic.reverse_text:ReverseText",
    "swebench-verified": "evalstream.adapters.harbor:SWEBenchVerified",
    "terminal-bench-2": "evalstream.adapters.harbor:TerminalBench2",
    "verifiers": "evalstream.adapters.verifiers:Verifiers",
}
