"""Limits on input. Past one, the refusal comes before anything is allocated."""

MAX_OPERANDS = 10_000
MAX_RANK = 64
MAX_SPEC_LENGTH = 1_000_000
MAX_BYTES = 2**63 - 1
MAX_MESSAGE_LENGTH = 499
