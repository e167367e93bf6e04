"""The built-in tasksets, written on the public API alone."""

BUILT_IN = {
    "aime25": "evalstream.tasksets.competition_math:AIME25",
    "aime26": "evalstream.tasksets.competition_math:AIME26",
    "arithmetic": "evalstream.tasksets.arithmetic:Arithmetic",
    "dataset": "evalstream.tasksets.dataset:Dataset",
    "gsm8k": "evalstream.tasksets.gsm8k:GSM8K",
    "harbor": "evalstream.tasksets.harbor:Harbor",
    "kuhn-poker": "evalstream.tasksets.kuhn_poker:KuhnPoker",
    "lifelong": "evalstream.tasksets.lifelong:Lifelong",
    "math500": "evalstream.tasksets.competition_math:Math500",
    "reasoning-gym": "evalstream.tasksets.reasoning_gym:ReasoningGym",
    "reverse-text": "evalstream.tasksets.reverse_text:ReverseText",
    "swebench-verified": "evalstream.tasksets.harbor:SWEBenchVerified",
    "terminal-bench-2": "evalstream.tasksets.harbor:TerminalBench2",
    "verifiers": "evalstream.tasksets.verifiers:Verifiers",
}
