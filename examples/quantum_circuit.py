"""The amplitude <0...0|C|0...0> of a random circuit, as one einsum of about 140 tensors."""

from functools import partial
from timeit import repeat

import numpy as np
import opt_einsum

import dotgen

QUBITS, DEPTH = 16, 14
rng = np.random.default_rng(0)
gates = [
    (qubit, np.linalg.qr(rng.standard_normal((4, 4)) + 1j * rng.standard_normal((4, 4))).Q)
    for layer in range(DEPTH)
    for qubit in range(layer % 2, QUBITS - 1, 2)
]

zero = np.array([1, 0], complex)
wires = list(range(QUBITS))  # the label of each qubit's open end
network = [item for wire in wires for item in (zero, [wire])]
for number, (qubit, gate) in enumerate(gates):
    after = [QUBITS + 2 * number, QUBITS + 2 * number + 1]
    network += gate.reshape(2, 2, 2, 2), after + wires[qubit : qubit + 2]
    wires[qubit : qubit + 2] = after
network += [item for wire in wires for item in (zero, [wire])]

state = np.eye(1, 2**QUBITS, dtype=complex)
for qubit, gate in gates:
    state = gate @ state.reshape(2**qubit, 4, -1)

# numpy.einsum stops at 52 labels, so opt_einsum leads NumPy along the same order.
plan, tensors = dotgen.plan(*network, []), network[::2]
spec = ",".join("".join(map(opt_einsum.get_symbol, labels)) for labels in network[1::2]) + "->"
expression = opt_einsum.contract_expression(spec, *(x.shape for x in tensors), optimize=plan.path)
for name, contract in {"dotgen": plan, "NumPy": expression}.items():
    np.testing.assert_allclose(contract(*tensors), state.flat[0], rtol=1e-9)
    print(f"{name:6} {1e3 * min(repeat(partial(contract, *tensors), number=1, repeat=5)):7.1f} ms")
