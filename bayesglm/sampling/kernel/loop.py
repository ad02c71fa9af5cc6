"""Compiles a row function into a vectorized loop over one block of rows.

    double loop(int64 rows, int64 stride, double *columns, T *work, double *aux, double *aux_score)

`columns` holds the statistics, the weight, and η at the centre, each `stride` apart. `work` brings the change in η
from there, in the unit that follows the values in `aux`, and takes away the weighted score in the same unit. The
weighted sum of the rows' values is returned, and that of their scores in `aux` is added to `aux_score`.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from llvmlite import binding, ir

from bayesglm.families.base import RowFunction
from bayesglm.sampling.kernel import elementary  # noqa: F401  (it registers the elementary functions)
from bayesglm.sampling.kernel.lanes import REAL, WIDTH, Builder, Lanes
from bayesglm.sampling.kernel.native import COMPILING

DOUBLE, INDEX, LANE = ir.DoubleType(), ir.IntType(64), ir.IntType(32)


@dataclass(frozen=True)
class Loop:
    address: int
    engine: binding.ExecutionEngine  # owns the code
    source: str


def compile_loop(
    row: RowFunction, statistics: int, width: int, aux_size: int, single: bool, scores: bool = True
) -> Loop:
    """`single` says that `work` is in single precision. Without `scores`, only the value is computed."""
    with COMPILING:
        return _compile(row, statistics, width, aux_size, single, scores)


@cache
def _compile(row: RowFunction, statistics: int, width: int, aux_size: int, single: bool, scores: bool) -> Loop:
    module = ir.Module()
    work_type = ir.FloatType() if single else DOUBLE
    arguments = [INDEX, INDEX, DOUBLE.as_pointer(), work_type.as_pointer(), DOUBLE.as_pointer(), DOUBLE.as_pointer()]
    function = ir.Function(module, ir.FunctionType(DOUBLE, arguments), "loop")
    rows, stride, columns, work, aux, aux_score = function.args
    builder = Builder(function.append_basic_block())
    entry = builder.block

    def broadcast(k: int) -> Lanes:
        first = builder.insert_element(REAL(None), builder.load(builder.gep(aux, [INDEX(k)])), LANE(0))
        return Lanes(builder, builder.shuffle_vector(first, first, ir.VectorType(LANE, WIDTH)(None)))

    def at(pointer: ir.Value, column: int) -> ir.Value:
        address = builder.gep(pointer, [builder.add(builder.mul(stride, INDEX(column)), i)])
        return builder.bitcast(address, ir.VectorType(pointer.type.pointee, WIDTH).as_pointer())

    def load(pointer: ir.Value, column: int) -> Lanes:
        value = builder.load(at(pointer, column), align=4)
        return Lanes(builder, value if value.type == REAL else builder.fpext(value, REAL))

    *values, unit = map(broadcast, range(aux_size + 1))
    body, end = function.append_basic_block(), function.append_basic_block()
    builder.branch(body)
    builder.position_at_end(body)
    i, *sums = [builder.phi(kind) for kind in (INDEX, *[REAL] * (1 + aux_size * scores))]
    weight = load(columns, statistics)
    eta = [load(columns, statistics + 1 + k) + load(work, k) * unit for k in range(width)]
    score: list[Any] = [0.0] * (width + aux_size)
    value = row([load(columns, k) for k in range(statistics)], eta, values, score)
    for k in range(width * scores):
        result = (score[k] * (weight * unit)).value
        builder.store(
            builder.fptrunc(result, ir.VectorType(work_type, WIDTH)) if single else result, at(work, k), align=4
        )
    updated = [(Lanes(builder, total) + weight * part).value for total, part in zip(sums, (value, *score[width:]))]
    following = builder.add(i, INDEX(WIDTH))
    for variable, update in zip((i, *sums), (following, *updated)):
        variable.add_incoming(variable.type(None), entry)
        variable.add_incoming(update, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, rows), body, end)
    builder.position_at_end(end)
    total, *aux_totals = (_horizontal_sum(builder, vector) for vector in updated)
    for k, part in enumerate(aux_totals):
        address = builder.gep(aux_score, [INDEX(k)])
        builder.store(builder.fadd(builder.load(address), part), address)
    builder.ret(total)
    return _machine_code(module)


def _horizontal_sum(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    parts = [builder.extract_element(vector, LANE(k)) for k in range(WIDTH)]
    while len(parts) > 1:
        parts = [builder.fadd(a, b) for a, b in zip(parts, parts[len(parts) // 2 :])]
    return parts[0]


def target_machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    features = binding.get_host_cpu_features().flatten()
    return binding.Target.from_default_triple().create_target_machine(
        binding.get_host_cpu_name(), features, opt=2, jit=True
    )


def _machine_code(module: ir.Module) -> Loop:
    machine = target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    tuning = binding.create_pipeline_tuning_options(speed_level=1)
    tuning.loop_unrolling = False
    passes = binding.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(parsed, passes)
    source = str(parsed)
    engine = binding.create_mcjit_compiler(parsed, machine)
    engine.finalize_object()
    return Loop(engine.get_function_address("loop"), engine, source)
