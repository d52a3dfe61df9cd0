// Elementwise ops.
#include <numbers>

#include "simd/row_numbers.h"
#include "simd/targets.h"

#define HWY_TARGET_INCLUDE "simd/elementwise.cpp"
#include <hwy/foreach_target.h>

#include <hwy/contrib/math/math-inl.h>

#include "simd/tile-inl.h"

#if EP_TARGET_IS_USED
HWY_BEFORE_NAMESPACE();
namespace ep::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE V log(V x) {
  const auto tiny = x < all(std::numeric_limits<float>::min());
  V y = hn::Log(D(), hn::IfThenElse(tiny, x * all(0x1p23f), x));
  y = hn::IfThenElse(tiny, y - all(15.9423852f), y);
  y = hn::IfThenElse(x < all(kInfinity), y, x);
  y = hn::IfThenElse(x == zero(), all(-kInfinity), y);
  return hn::IfThenElse(x < zero(), hn::NaN(D()), y);
}

HWY_INLINE V softplus(V x) {
  return hn::Max(zero(), x) + hn::Log1p(D(), exp_of_negative(hn::Neg(hn::Abs(x))));
}

// A fit may pass 1 by a rounding, which would make sqrt(1 - y * y) NaN.
HWY_INLINE V within_one(V y) { return clamp(y, all(-1.0f), all(1.0f)); }
// For the rare vectors that a quick formula does not cover.
HWY_NOINLINE V by_lanes(V x, V y, float (*function)(float, float)) {
  float xs[kLanes], ys[kLanes];
  hn::StoreU(x, D(), xs), hn::StoreU(y, D(), ys);
  for (int64_t i = 0; i < kLanes; ++i) xs[i] = function(xs[i], ys[i]);
  return hn::LoadU(D(), xs);
}

// Highway's sine and cosine hold up to 39,000. The C library takes the rest.
template <bool cosine>
HWY_INLINE V circular(V x) {
  if (hn::AllTrue(D(), hn::Abs(x) < all(39000.0f))) {
    return within_one(cosine ? hn::Cos(D(), x) : hn::Sin(D(), x));
  }
  return by_lanes(x, x, [](float a, float) { return cosine ? std::cos(a) : std::sin(a); });
}

template <class Function>
HWY_INLINE V in_doubles(V x, V y, Function function) {
  const Doubles d;
  const hn::Half<D> half;
  const VD upper = function(hn::PromoteUpperTo(d, x), hn::PromoteUpperTo(d, y));
  const VD lower = function(hn::PromoteLowerTo(d, x), hn::PromoteLowerTo(d, y));
  return hn::Combine(D(), hn::DemoteTo(half, upper), hn::DemoteTo(half, lower));
}

// Near a pole, the distance to it must be found in doubles.
HWY_INLINE V tan(V x) {
  if (!hn::AllTrue(D(), hn::Abs(x) < all(39000.0f))) {
    return by_lanes(x, x, [](float a, float) { return std::tan(a); });
  }
  const V quarters = hn::Round(x * all(0.636619772f));
  const V rest = in_doubles(x, quarters, [](VD angle, VD count) EP_LAMBDA {
    constexpr double kQuarter = std::numbers::pi / 2, kRestOfQuarter = 6.123233995736766e-17;
    return hn::NegMulAdd(count, hn::Set(Doubles(), kRestOfQuarter),
                         hn::NegMulAdd(count, hn::Set(Doubles(), kQuarter), angle));
  });
  // The continued fraction of the tangent, to five terms.
  const V square = rest * rest;
  const V p = rest * polynomial(square, 1.0f / 945, -1.0f / 9, 1.0f);
  const V q = polynomial(square, 1.0f / 63, -4.0f / 9, 1.0f);
  const auto is_odd = hn::Floor(quarters * all(0.5f)) != quarters * all(0.5f);
  const V result = hn::IfThenElse(is_odd, hn::Neg(q), p) / hn::IfThenElse(is_odd, p, q);
  return hn::IfThenElse(x == zero(), x, result);
}

// In doubles, since the exponent magnifies the logarithm's error.
HWY_INLINE V pow(V x, V y) {
  if (hn::AllTrue(D(), y == all(2))) return x * x;
  if (hn::AllTrue(D(), y == all(3))) return x * x * x;
  if (!hn::AllTrue(D(), hn::And(hn::IsFinite(x), hn::IsFinite(y)))) {
    return by_lanes(x, y, [](float a, float b) { return std::pow(a, b); });
  }
  const V magnitude = in_doubles(hn::Abs(x), y, [](VD base, VD exponent) EP_LAMBDA {
    const Doubles d;
    const VD logarithm = hn::IfThenElse(base == hn::Zero(d), hn::Set(d, -1e100), hn::Log(d, base));
    const VD beyond_floats = hn::Set(d, 110);
    return hn::Exp(d, hn::Clamp(exponent * logarithm, hn::Neg(beyond_floats), beyond_floats));
  });
  const auto is_whole = hn::Floor(y) == y;
  const auto is_odd = hn::And(is_whole, hn::Floor(y * all(0.5f)) != y * all(0.5f));
  return hn::IfThenElse(hn::AndNot(is_whole, x < zero()), hn::NaN(D()),
                        hn::IfThenElse(is_odd, hn::CopySign(magnitude, x), magnitude));
}

// Exact while the quotient is a whole number that a float holds. Rounding may make it one too
// large.
HWY_INLINE V fmod(V x, V y) {
  const V a = hn::Abs(x), b = hn::Abs(y), quotient = hn::Floor(a / b);
  if (!hn::AllFalse(D(), quotient >= all(0x1p23f))) {
    return by_lanes(x, y, [](float a, float b) { return std::fmod(a, b); });
  }
  const V rest = hn::NegMulAdd(quotient, b, a);
  return hn::CopySign(hn::IfThenElse(a < b, a, hn::IfThenElse(rest < zero(), rest + b, rest)), x);
}

HWY_INLINE V hard_sigmoid(V x, V alpha, V beta) {
  return clamp(hn::MulAdd(x, alpha, beta), zero(), all(1.0f));
}

// erf's fit with the constant factors folded in. Beyond the limit the gate is 0, or 1 to within
// rounding.
HWY_INLINE V gelu(V x) {
  const V limit = all(5.54f), near = hn::Min(limit, x), square = near * near;
  const V p = polynomial(square, 2.265044522e-08f, 6.295102840e-06f, 1.664199800e-04f,
                         4.662382834e-03f, 3.365957432e-02f, 3.989422592e-01f);
  const V q = polynomial(square, 1.190367016e-06f, 7.265906606e-05f, 1.871161396e-03f,
                         2.852736600e-02f, 2.510384023e-01f, 1.000000000e+00f);
  return x * hn::IfThenZeroElse(x < hn::Neg(limit), hn::MulAdd(near, p / q, all(0.5f)));
}

HWY_INLINE V gelu_tanh(V x) {
  return x * sigmoid(x * hn::MulAdd(x * x, all(1.59576912f * 0.044715f), all(1.59576912f)));
}

template <class... In, class Function>
HWY_INLINE void map_vectors(const Tile& tile, Function function) {
  for_rows<float, In...>(tile, [&](int64_t count, float* out, const In*... in) EP_LAMBDA {
    for_vectors(0, count, [&](int64_t i, auto lanes) EP_LAMBDA {
      fetch_ahead(out + i), (fetch_ahead(in + i), ...);
      lanes.store(function(lanes.load(in + i)...), out + i);
    });
  });
}

#define EP_UNARY(name, result)                                               \
  void name##_op(const Tile& tile) {                                         \
    [[maybe_unused]] const V alpha = all(tile.alpha), beta = all(tile.beta); \
    map_vectors<float>(tile, [&](V x) EP_LAMBDA { return result; });         \
  }
#define EP_BINARY(name, result)                                                  \
  void name##_op(const Tile& tile) {                                             \
    [[maybe_unused]] const V alpha = all(tile.alpha), beta = all(tile.beta);     \
    map_vectors<float, float>(tile, [&](V x, V y) EP_LAMBDA { return result; }); \
  }

// clang-format off
#define EP_FLOAT_OPS(UNARY, BINARY)                                                       \
  UNARY(abs, hn::Abs(x))                                                                  \
  UNARY(neg, hn::Neg(x))                                                                  \
  UNARY(sign, hn::IfThenElse(hn::Abs(x) > zero(), hn::CopySign(all(1.0f), x), x))         \
  UNARY(floor, hn::Floor(x))                                                              \
  UNARY(ceil, hn::Ceil(x))                                                                \
  UNARY(round, hn::Round(x))                                                              \
  UNARY(clip, clamp(x, alpha, beta))                                                      \
  UNARY(sqrt, hn::Sqrt(x))                                                                \
  UNARY(exp, exp(x))                                                                      \
  UNARY(log, log(x))                                                                      \
  UNARY(sin, circular<false>(x))                                                          \
  UNARY(cos, circular<true>(x))                                                           \
  UNARY(tan, tan(x))                                                                      \
  UNARY(atan, hn::Atan(D(), x))                                                           \
  UNARY(erf, within_one(erf(x)))                                                          \
  UNARY(tanh, tanh(x))                                                                    \
  UNARY(sigmoid, sigmoid(x))                                                              \
  UNARY(softplus, softplus(x))                                                            \
  UNARY(swish, x * sigmoid(x * alpha))                                                    \
  UNARY(gelu, gelu(x))                                                                    \
  UNARY(gelu_tanh, gelu_tanh(x))                                                          \
  UNARY(elu, hn::IfThenElse(x < zero(), alpha * (exp_of_negative(x) - all(1.0f)), x))     \
  UNARY(leaky_relu, hn::IfThenElse(x < zero(), x * alpha, x))                             \
  UNARY(hard_sigmoid, hard_sigmoid(x, alpha, beta))                                       \
  UNARY(hard_swish, x * hard_sigmoid(x, alpha, beta))                                     \
  BINARY(add, x + y)                                                                      \
  BINARY(add_clip, clamp(x + y, alpha, beta))                                             \
  BINARY(sub, x - y)                                                                      \
  BINARY(mul, x * y)                                                                      \
  BINARY(div, x / y)                                                                      \
  BINARY(pow, pow(x, y))                                                                  \
  BINARY(fmod, fmod(x, y))                                                                \
  BINARY(max, max_or_nan(x, y))                                                           \
  BINARY(min, min_or_nan(x, y))                                                           \
  BINARY(prelu, hn::IfThenElse(x < zero(), x * y, x))
// clang-format on

EP_FLOAT_OPS(EP_UNARY, EP_BINARY)

// In the bodies below, `a` and `b` are the operands.
#define EP_SCALAR_OP(op, Out, In, result)                                                       \
  if (name == op) {                                                                             \
    return [](const Tile& tile)                                                                 \
               HWY_ATTR { map_scalars<Out, In>(tile, [](In a) EP_LAMBDA { return result; }); }; \
  }
#define EP_SCALAR_OP2(op, Out, In, result)                                         \
  if (name == op) {                                                                \
    return [](const Tile& tile) HWY_ATTR {                                         \
      map_scalars<Out, In, In>(tile, [](In a, In b) EP_LAMBDA { return result; }); \
    };                                                                             \
  }
#define EP_DIVISION(op, result)                                                                 \
  if (name == op) {                                                                             \
    return [](const Tile& tile)                                                                 \
               HWY_ATTR { map_divisions<T>(tile, [](T a, T b) EP_LAMBDA { return result; }); }; \
  }

TileOp find_float_op(std::string_view name) {
#define EP_MATCH(op, result) \
  if (name == #op) return op##_op;
  EP_FLOAT_OPS(EP_MATCH, EP_MATCH)
  EP_SCALAR_OP("is_nan", uint8_t, float, a != a)
  return nullptr;
}

// Integers wrap on overflow, which only unsigned arithmetic does without undefined behaviour.
template <class T>
HWY_INLINE auto wrapping(T x) {
  return static_cast<std::make_unsigned_t<T>>(x);
}

template <class T>
HWY_INLINE T quotient(T a, T b) {
  const bool negates = std::is_signed_v<T> && b == T(-1);
  // Doubles divide in vectors, and exactly enough for 32 bits.
  using Wide = std::conditional_t<sizeof(T) <= 4, double, T>;
  const auto result = static_cast<T>(Wide(a) / Wide(T(b + 2 * negates)));
  return negates ? T(-wrapping(result)) : result;
}

// With the sign of the dividend, or else of the divisor.
template <class T>
HWY_INLINE T remainder(T a, T b, bool like_divisor) {
  const T rest = T(wrapping(a) - wrapping(quotient(a, b)) * wrapping(b));
  return like_divisor && rest != 0 && (rest > 0) != (b > 0) ? T(rest + b) : rest;
}

template <class T, class Function>
HWY_INLINE void map_divisions(const Tile& tile, Function function) {
  for (int64_t row = 0; row < (tile.in_pitch[1] ? tile.rows : 1); ++row) {
    const T* divisors = row_of<T>(tile, 1, row);
    T zeros = 0;
    for (int64_t i = 0; i < tile.columns; ++i) zeros |= divisors[i] == 0;
    require(!zeros, "integer division by zero");
  }
  map_scalars<T, T, T>(tile, function);
}

HWY_INLINE int64_t checked_index(int64_t index, int64_t size) {
  require(0 <= index && index < size, index, " is out of range: it must be from 0 to below ", size);
  return index;
}

template <class T>
HWY_INLINE T power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : T(1)) : T(0);
  }
  uint64_t result = 1, square = base;
  for (; exponent > 0; exponent /= 2, square *= square) {
    if (exponent % 2) result *= square;
  }
  return T(result);
}

template <class T>
TileOp find_integer_op(std::string_view name) {
  EP_SCALAR_OP2("equal", uint8_t, T, a == b)
  EP_SCALAR_OP2("less", uint8_t, T, a < b)
  EP_SCALAR_OP2("less_equal", uint8_t, T, a <= b)
  EP_SCALAR_OP("abs", T, T, a > 0 ? a : T(-wrapping(a)))
  EP_SCALAR_OP("neg", T, T, -wrapping(a))
  EP_SCALAR_OP("sign", T, T, a > 0 ? T(1) : a == 0 ? T(0) : T(-1))
  EP_SCALAR_OP2("add", T, T, wrapping(a) + wrapping(b))
  EP_SCALAR_OP2("sub", T, T, wrapping(a) - wrapping(b))
  EP_SCALAR_OP2("mul", T, T, wrapping(a) * wrapping(b))
  EP_DIVISION("div", quotient(a, b))
  EP_DIVISION("fmod", remainder(a, b, false))
  EP_DIVISION("mod", remainder(a, b, true))
  EP_SCALAR_OP2("index", T, T, checked_index(a, b))
  EP_SCALAR_OP2("pow", T, T, power(a, b))
  EP_SCALAR_OP2("max", T, T, a > b ? a : b)
  EP_SCALAR_OP2("min", T, T, a < b ? a : b)
  return nullptr;
}

template <class T>
TileOp find_typed_op(std::string_view name) {
  if constexpr (std::is_floating_point_v<T>) {
    return find_float_op(name);
  } else {
    return find_integer_op<T>(name);
  }
}

TileOp find_logical_op(std::string_view name) {
  EP_SCALAR_OP("not", uint8_t, uint8_t, !a)
  return nullptr;
}

template <class T>
void where(const Tile& tile) {
  map_scalars<T, uint8_t, T, T>(tile,
                                [](uint8_t pick, T a, T b) EP_LAMBDA { return pick ? a : b; });
}

TileOp find_arithmetic(std::string_view name, DType in, DType out) {
  if (name == "where")
    return with_word(size_of(out), []<class T>(T) -> TileOp { return where<T>; });
  if (in == DType::Bool) return find_logical_op(name);
  return with_arithmetic_type(in, [&]<class T>(T) { return find_typed_op<T>(name); });
}

}  // namespace
}  // namespace ep::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#if HWY_ONCE
namespace ep::simd {

TileOp find_op(std::string_view name, DType in, DType out) {
  if (const TileOp conversion = find_conversion(name, in, out)) return conversion;
  if (const TileOp loop = find_op_on_numbers(name, in, out, 0)) return loop;
  return EP_DISPATCH(find_arithmetic)(name, in, out);
}

}  // namespace ep::simd
#endif
