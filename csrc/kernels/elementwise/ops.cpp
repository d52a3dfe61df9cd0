// The signatures of the elementwise instructions, whose loops are in simd/. Operands broadcast.
#include "kernels/elementwise/elementwise.h"
#include "program/verify.h"
#include "simd/bytes.h"

namespace ep {
namespace {

void plan(Planner& planner, const Instruction& instruction) { plan_chain(planner, {&instruction}); }

void check_loop_exists(const Program& program, const Instruction& instruction) {
  const DType in = program.types[instruction.inputs[0]],
              out = program.types[instruction.outputs[0]];
  const char* name = instruction.kind->name;
  expect(simd::find_op(name, in, out) || simd::find_byte_op(name, in, out), "nothing takes ",
         name_of(in), " to ", name_of(out));
}

void check_where(const Program& program, const Instruction& instruction) {
  for (const int value : {instruction.inputs[1], instruction.inputs[2]}) {
    expect(program.types[value] == program.types[instruction.outputs[0]],
           "'a', 'b' and 'y' must have one type");
  }
}

void check_table(const Program&, const Instruction& instruction) {
  expect(instruction.integers("table").size() == 256, "attribute 'table' must have 256 entries");
}

Signature unary(const char* name, const char* meaning, Types types = kF32, Attributes own = {}) {
  return {name, meaning, {{"x", types}}, {{"y", kLikeFirst}}, std::move(own)};
}

Signature binary(const char* name, const char* meaning, Types types = kNumbers,
                 Attributes own = {}) {
  return {name, meaning, {{"a", types}, {"b", kLikeFirst}}, {{"y", kLikeFirst}}, std::move(own)};
}

Signature comparison(const char* name, const char* meaning, Types types = kNumbers) {
  return {name, meaning, {{"a", types}, {"b", kLikeFirst}}, {{"y", kBool}}};
}

Signature shorthand(Signature signature) { return signature.lasting = false, signature; }

std::vector<Signature> signatures() {
  const Attributes alpha{real("alpha")}, alpha_beta{real("alpha"), real("beta")};
  const Operand scale{"scale", kF32}, zero{"zero", kI32};
  constexpr Types kU8{DType::U8};
  return {
      unary("abs", "The magnitude of x.", kNumbers),
      unary("neg", "-x", kNumbers),
      unary("sign", "-1, 0 or 1.", kNumbers),
      unary("not", "Logical not.", kBool),
      unary("floor", "Rounds down."),
      unary("ceil", "Rounds up."),
      unary("round", "Rounds to the nearest, and a tie to the even."),
      unary("clip", "x held between alpha and beta.", kF32, alpha_beta),
      unary("sqrt", "The square root."),
      unary("exp", "e to the power of x."),
      unary("log", "The natural logarithm."),
      unary("sin", "The sine."),
      unary("cos", "The cosine."),
      unary("tan", "The tangent."),
      unary("atan", "The inverse tangent."),
      unary("erf", "The error function."),
      unary("tanh", "The hyperbolic tangent."),
      unary("sigmoid", "1 / (1 + exp(-x))"),
      unary("softplus", "log(1 + exp(x))"),
      shorthand(unary("swish", "x * sigmoid(alpha * x)", kF32, alpha)),
      shorthand(unary("gelu", "GELU, by erf.")),
      shorthand(unary("gelu_tanh", "GELU, by tanh.")),
      unary("elu", "alpha * (exp(x) - 1) below 0, else x.", kF32, alpha),
      unary("leaky_relu", "alpha * x below 0, else x.", kF32, alpha),
      unary("hard_sigmoid", "alpha * x + beta, held between 0 and 1.", kF32, alpha_beta),
      shorthand(unary("hard_swish", "x * hard_sigmoid(x)", kF32, alpha_beta)),
      binary("add", "a + b. Integers wrap."),
      shorthand(binary("add_clip", "a + b, held between alpha and beta.", kF32, alpha_beta)),
      binary("sub", "a - b"),
      binary("mul", "a * b"),
      binary("div", "a / b. Integers round towards 0, and raise for a divisor of 0."),
      binary("mod", "The remainder, with the sign of b.", kIntegers),
      binary("fmod", "The remainder, with the sign of a."),
      binary("index", "a itself. It raises unless 0 <= a < b.", kWideIntegers),
      binary("pow", "a to the power of b."),
      binary("max", "The larger, or NaN."),
      binary("min", "The smaller, or NaN."),
      binary("prelu", "a * b where a is below 0, else a.", kF32),
      binary("and", "Logical and.", kBool),
      binary("or", "Logical or.", kBool),
      binary("xor", "Logical exclusive or.", kBool),
      comparison("equal", "a == b", kNumbers | kBool),
      comparison("less", "a < b"),
      comparison("less_equal", "a <= b"),
      {"is_nan", "Whether x is NaN.", {{"x", kF32}}, {{"y", kBool}}},
      {.name = "where",
       .meaning = "a where the condition holds, else b.",
       .inputs = {{"condition", kBool}, {"a", kAnyType}, {"b", kAnyType}},
       .outputs = {{"y", kAnyType}},
       .check = check_where},
      {"cast",
       "x in another type. f16, bf16 and f64 pair with f32 alone, and u16, i16 and u32 with i64. A "
       "cast to bf16 for products of `precision=bf16` keeps f32 wherever those do.",
       {{"x", kAnyType}},
       {{"y", kAnyType}},
       {choice("precision", {"f32", "bf16", "emulated_bf16"})}},
      {"quantize",
       "round(x / scale) + zero, saturated.",
       {{"x", kF32}, scale, zero},
       {{"y", kBytes}}},
      {"dequantize", "(x - zero) * scale", {{"x", kBytes | kI32}, scale, zero}, {{"y", kF32}}},
      shorthand(binary("add_quantized", "round(a * alpha + b * beta + shift), saturated.", kU8,
                       alpha_beta + Attributes{real("shift")})),
      shorthand(binary("mul_quantized",
                       "round((a - a_zero) * (b - b_zero) * scale + shift), saturated.", kU8,
                       {real("a_zero"), real("b_zero"), real("scale"), real("shift")})),
      shorthand({"flip_sign",
                 "Adds 128 to a byte, which takes i8 to u8 and back in order.",
                 {{"x", kBytes}},
                 {{"y", kBytes}}}),
      {.name = "look_up",
       .meaning = "The entry of a table of 256 at x, whose bits are read as u8.",
       .inputs = {{"x", kBytes}},
       .outputs = {{"y", kBytes}},
       .attributes = {list("table")},
       .check = check_table},
  };
}

[[maybe_unused]] const bool kAreKnown = [] {
  for (Signature signature : signatures()) {
    signature.form = Form::Elementwise;
    if (signature.inputs.size() > 1) signature.attributes.push_back(flag("keeps_shape"));
    if (!signature.check) signature.check = check_loop_exists;
    const Kind known(std::move(signature), plan);
  }
  return true;
}();

}  // namespace
}  // namespace ep
