// exp, log and the other functions, without branches or tables. Each reduces its argument to a short interval and
// uses a polynomial that interpolates the function there at the Chebyshev nodes.

#include <cmath>
#include <initializer_list>
#include <limits>
#include <numbers>
#include <span>

#include "compiler/cpu/emit/arithmetic.h"
#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

bool is_single(const Vec& x) { return x.type == DType::F32; }
int fraction_bits(const Vec& x) { return is_single(x) ? 23 : 52; }
Vec bits_of(const Vec& x) { return bitcast(x, is_single(x) ? DType::I32 : DType::I64); }

using Coefficients = std::initializer_list<double>;  // of the highest power first

// Horner's rule in x squared, which halves the chain of dependent operations. The two lowest terms are added singly,
// since they decide the error.
Vec polynomial(const Vec& x, Coefficients if_f32, Coefficients if_f64) {
  const std::span<const double> terms = is_single(x) ? if_f32 : if_f64;
  const Vec square = x * x;
  std::size_t next = 1;
  Vec sum = Operand(terms[0]).like(x);
  if (terms.size() % 2 == 0) sum = multiply_add(sum, x, terms[next++]);
  for (; next + 2 < terms.size(); next += 2) {
    sum = multiply_add(sum, square, multiply_add(x, terms[next], terms[next + 1]));
  }
  for (; next < terms.size(); ++next) sum = multiply_add(sum, x, terms[next]);
  return sum;
}

struct Whole {
  Vec value;
  Vec bits;  // an integer whose low bits are the value's
};

Whole nearest_whole(const Vec& x, double factor) {
  const double pivot = is_single(x) ? 0x1.8p23 : 0x1.8p52;
  const Vec shifted = factor == 1 ? x + pivot : multiply_add(x, factor, pivot);
  return {shifted - pivot, bits_of(shifted)};
}

// `x` less `n` times the sum of `parts`, of which all but the last are short enough for exact products.
Vec subtract_multiple(Vec x, const Vec& n, Coefficients parts) {
  for (const double part : parts) x = multiply_add(n, -part, x);
  return x;
}

Vec subtract_ln2s(const Vec& x, const Vec& n) {
  return is_single(x) ? subtract_multiple(x, n, {0x1.62ep-1, 0x1.0bfbe8e7bcd5ep-15})
                      : subtract_multiple(x, n, {0x1.62e42feep-1, 0x1.a39ef35793c76p-33});
}

// `near_one` times 2^n, which is the exponential of `x`; that is finite from `lowest` up to `highest`. An f32 result
// that would be subnormal is 0.
Vec scale_exponential(const Vec& near_one, const Whole& n, const Vec& x, double lowest, double highest) {
  const auto times_power = [&](const Vec& power) {
    return bitcast(bits_of(near_one) + (power << fraction_bits(x)), x.type);
  };
  Vec scaled;
  if (is_single(x)) {
    scaled = times_power(n.bits);
  } else {
    const Vec half = nearest_whole(n.value, 0.5).bits;
    scaled = times_power(half) * bitcast((n.bits - half + 1023) << 52, x.type);
  }
  return select(x < lowest, 0, select(x < highest, scaled, greater(x, kInfinity)));
}

Vec exp(const Vec& x) {
  const Whole n = nearest_whole(x, std::numbers::log2e);
  const Vec r = subtract_ln2s(x, n.value);
  const Vec near_one =
      polynomial(r, {0.001392625, 0.008363233, 0.041666552, 0.16666576, 0.5, 1, 1},
                 {2.5100472505694996e-08, 2.7620201591031547e-07, 2.7557268276905696e-06, 2.4801521057868204e-05,
                  0.00019841269863171557, 0.0013888888917367081, 0.008333333333330039, 0.041666666666623824,
                  0.16666666666666669, 0.5000000000000001, 1, 1});
  return is_single(x) ? scale_exponential(near_one, n, x, -87.33654, 88.72284)
                      : scale_exponential(near_one, n, x, -746, 710);
}

// 2^(factor x) in f32, for a product from 0 to 1.
Vec exp2_of_fraction(const Vec& x, double factor) {
  double power = std::pow(factor, 6);
  Vec sum = Operand(0.00020817915 * power).like(x);
  for (const double term : {0.0012692166, 0.0096521955, 0.055496022, 0.24022721, 0.6931472, 1.0}) {
    power /= factor;
    sum = multiply_add(sum, x, term * power);
  }
  return sum;
}

// With the whole part rounded down, the power of two is itself 0 or infinite just where the result must be, so two
// clamps serve for all the special cases. Without FMA the longer interval would cost accuracy.
Vec exp2_from_below(const Vec& x) {
  const Vec clamped = lesser(greater(x, -127), 128);
  const Vec whole = intrinsic("llvm.floor", {clamped});
  return exp2_of_fraction(clamped - whole, 1) * bitcast(bits_of(whole + (0x1p23 + 127)) << 23, x.type);
}

Vec exp2(const Vec& x) {
  if (is_single(x) && x.builder->machine().has_fma()) return exp2_from_below(x);
  const Whole n = nearest_whole(x, 1);
  const Vec near_one =
      polynomial(x - n.value, {0.00015453163, 0.0013390863, 0.009618083, 0.05550357, 0.2402265, 0.6931472, 1},
                 {4.4549605981865186e-10, 7.072585949269223e-09, 1.0178062445845774e-07, 1.321544258792169e-06,
                  1.525273382983612e-05, 0.0001540353044173605, 0.0013333558146416936, 0.009618129107606888,
                  0.0555041086648216, 0.24022650695910097, 0.6931471805599453, 1});
  return is_single(x) ? scale_exponential(near_one, n, x, -126, 128) : scale_exponential(near_one, n, x, -1076, 1024);
}

// As `exp2_from_below`, rounding down to a half, so that x is never doubled. Beside the pivot, bit 14 is worth a half.
Vec exp4(const Vec& x) {
  if (!is_single(x) || !x.builder->machine().has_fma()) return exp2(x + x);
  constexpr double kPivot = 256 + 63.5;
  const Vec clamped = lesser(greater(x, -63.5), 64);
  const Vec halves = bits_of(clamped + kPivot) & -(1 << 14);
  return exp2_of_fraction(clamped - (bitcast(halves, x.type) - kPivot), 2) * bitcast(halves << 9, x.type);
}

// log(1 + f) for f from -1/2 to 1. It is 2 atanh(s), and 2s = f - fs keeps the rounding of s out of the leading term.
Vec log_near_one(const Vec& f) {
  const Vec s = f / (f + 2);
  const Vec z = s * s;
  const Vec series = polynomial(
      z, {0.1342575, 0.1411831, 0.2000378, 0.3333332},
      {0.08082022806009813, 0.04400369243052285, 0.06000536404799805, 0.06657072104826929, 0.0769278503247935,
       0.09090894718066428, 0.11111111358713932, 0.1428571428355438, 0.20000000000007292, 0.3333333333333333});
  return multiply_add(s, multiply_add(z + z, series, -f), f);
}

// A positive number is 2^exponent e^rest.
struct Logarithm {
  Vec exponent;
  Vec rest;
};

Logarithm split_logarithm(const Vec& x) {
  const Vec subnormal = x < (is_single(x) ? 0x1p-126 : 0x1p-1022);
  const Vec bits = bits_of(select(subnormal, x * 0x1p64, x));
  const Vec power = (bits - bits_of(Operand(std::numbers::sqrt2 / 2).like(x))) >> fraction_bits(x);
  const Vec exponent = cast(cast(power, DType::I32), x.type);
  return {select(subnormal, exponent - 64, exponent),
          log_near_one(bitcast(bits - (power << fraction_bits(x)), x.type) - 1)};
}

Vec with_logarithm_limits(const Vec& x, const Vec& usual) {
  return select(equal(x, 0), -kInfinity, select(x < 0, kNan, select(x < kInfinity, usual, x)));
}

Vec log_plus(const Vec& x, const Vec& small) {
  const auto [exponent, rest] = split_logarithm(x);
  return with_logarithm_limits(x, multiply_add(exponent, std::numbers::ln2, small.exists() ? rest + small : rest));
}

Vec log2(const Vec& x) {
  const auto [exponent, rest] = split_logarithm(x);
  return with_logarithm_limits(x, multiply_add(rest, std::numbers::log2e, exponent));
}

Vec log1p(const Vec& x) {
  const Vec rounded = x + 1;
  return select(equal(rounded, 1), x, log_plus(rounded, (x - (rounded - 1)) / rounded));
}

Vec sin_or_cos(ScalarOp op, const Vec& x) {
  const Vec wide = cast(x, DType::F64);
  const Whole n = nearest_whole(wide, 2 / std::numbers::pi);
  const Vec reduced =
      is_single(x) ? subtract_multiple(wide, n.value, {0x1.921fb5p0, 0x1.110b46p-26, 0x1.1a62633145c07p-54})
                   : subtract_multiple(wide, n.value,
                                       {0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104});
  const Vec r = cast(reduced, x.type);
  const Vec z = r * r;
  const Vec odd = polynomial(z, {-0.00019578444, 0.008332703, -0.16666664},
                             {1.5912864224903257e-10, -2.5051057394492124e-08, 2.7557315738586845e-06,
                              -0.00019841269836043575, 0.008333333333330467, -0.16666666666666663});
  const Vec cosine = polynomial(z, {2.4451196e-05, -0.001388749, 0.04166665, -0.5, 1},
                                {-1.1364159788213425e-11, 2.087582039291924e-09, -2.755731513986505e-07,
                                 2.480158729244238e-05, -0.0013888888888879136, 0.04166666666666663, -0.5, 1});
  const Vec quadrant = cast(n.bits, bits_of(x).type) + (op == ScalarOp::Cos ? 1 : 0);
  const Vec size = select(equal(quadrant & 1, 0), copy_sign(multiply_add(r * z, odd, r), r), cosine);
  const Vec quick = select(equal(quadrant & 2, 0), size, -size);
  return ask_host_where(magnitude(x) > (is_single(x) ? 0x1p28 : 0x1p20), quick, op, {x});
}

Vec tanh(const Vec& x) {
  const Vec size = magnitude(x);
  const Vec z = x * x;
  const Vec series =
      polynomial(z, {-0.0066102277, 0.021309389, -0.05390943, 0.13333113, -0.3333333},
                 {-2.0602765376321746e-05, 8.511313685570579e-05, -0.00023463474108867537, 0.0005889360520073873,
                  -0.0014556618301007117, 0.003592110378689023, -0.008863234397814355, 0.021869488493666944,
                  -0.053968253967434016, 0.13333333333332714, -0.3333333333333333});
  return copy_sign(select(size < 0.55, multiply_add(size * z, series, size), 1 - 2 / (exp(size + size) + 1)), x);
}

Vec erf(const Vec& x) {
  const Vec size = lesser(magnitude(x), is_single(x) ? 4 : 6);
  const Vec z = size * size;
  const Vec series =
      polynomial(z, {7.875875e-05, -0.00080168643, 0.0051890872, -0.026854211, 0.11283594, -0.37612626, 0.12837917},
                 {-7.795898826998504e-10, 1.3720064546775592e-08, -1.620848380187118e-07, 1.6447424703317288e-06,
                  -1.4924736907419654e-05, 0.00012055294904839707, -0.0008548325975389692, 0.0052239776071164225,
                  -0.02686617064323777, 0.11283791670945006, -0.37612638903183543, 0.12837916709551256});
  const Vec scaled_complement = polynomial(
      2 / (size + 1) - 0.625,
      {-0.0064987675, 0.0006054252, 0.018516926, -0.020773184, -0.046219196, 0.13161181, 0.46986297, 0.23559296},
      {0.0006190562914339553, -0.0006303072641517652, -0.00038130976859608405, 0.0012739151302893622,
       -0.0011930963750208968, -0.00010307192892945039, 0.002007881785506789, -0.0027700304140360786,
       0.00047206984267590365, 0.004529410755976207, -0.007233800089130836, -0.00040070108059220386,
       0.018636851333923836, -0.020697332510685097, -0.04622511831591326, 0.1316099147226868, 0.46986304977720617,
       0.23559296367861401});
  return copy_sign(select(size < 1, multiply_add(size, series, size), multiply_add(-exp(-z), scaled_complement, 1)), x);
}

}  // namespace

Vec apply_function(ScalarOp op, const Vec& x) {
  switch (op) {
    case ScalarOp::Exp: return exp(x);
    case ScalarOp::Exp2: return exp2(x);
    case ScalarOp::Exp4: return exp4(x);
    case ScalarOp::Log: return log_plus(x, {});
    case ScalarOp::Log2: return log2(x);
    case ScalarOp::Log1p: return log1p(x);
    case ScalarOp::Sqrt: return intrinsic("llvm.sqrt", {x});
    case ScalarOp::Rsqrt: return 1 / intrinsic("llvm.sqrt", {x});
    case ScalarOp::Sin:
    case ScalarOp::Cos: return sin_or_cos(op, x);
    case ScalarOp::Tanh: return tanh(x);
    case ScalarOp::Erf: return erf(x);
    case ScalarOp::Sigmoid: return 1 / (exp(-x) + 1);
    case ScalarOp::Softplus: return greater(x, 0) + log_near_one(exp(-magnitude(x)));
    default: bug("{} does not take floats", name_of(op));
  }
}

}  // namespace kiln::cpu
