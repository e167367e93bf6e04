"""The built-in tasksets, written on the public API alone."""

BUILT_IN = {
    "arithmetic": "evalstream.tasksets.arithmetic:Arithmetic",
    "dataset": "evalstream.tasksets.dataset:Dataset",
    "gsm8k": "evalstream.tasksets.gsm8k:GSM8K",
    "kuhn-poker": "evalstream.tasksets.kuhn_poker:KuhnPoker",
    "lifelong": "evalstream.tasksets.lifelong:Lifelong",
    "reverse-text": "evalstream.tasksets.reverse_text:ReverseText",
}
