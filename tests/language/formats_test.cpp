// The types of four bits, e8m0 and FNUZ, views of tensors, and the products that take them.

#include <array>

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Formats = BackendTest;
KILN_ON_EVERY_BACKEND(Formats);

constexpr std::array kF4 = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};

HostTensor bytes(const Extents& extents, std::uint64_t seed = 1, Strides strides = Strides::Rows) {
  return HostTensor(U8, extents, strides).randomize(seed, 0, 255);
}

double decoded(DType type, Int bits) {
  return type == F4E2M1 ? (bits < 8 ? 1 : -1) * kF4[bits % 8] : real(type == I4 && bits >= 8 ? bits - 16 : bits);
}

// Element `column` of a row, or 0 outside it.
double nibble(DType type, const HostTensor& packed, Int row, Int column) {
  return column < 0 ? 0 : decoded(type, integer(packed(row, column / 2)) >> column % 2 * 4 & 15);
}

TEST_P(Formats, FourBitsLoadAtAnyPosition) {
  for (const DType type : {I4, U4, F4E2M1}) {
    const HostTensor x = bytes({5, 21}, 1, type == U4 ? Strides::Columns : Strides::Rows);
    const HostTensor y(F32, {8, 5, 42});
    run(fmt::format(R"(kernel k(x: {0}[R, C], out y: f32[8, R, C]) {{
  parallel r in tiles(R, 4), c in tiles(C, 16) {{
    y[0, r, c] = x[r, c]
    y[1, r, c] = transpose(bf16(transpose(x[r, c])))
    y[2, r, c] = f16(x[r, c + 4] else 3)
    y[3, r, c] = x[r, c - 3] else 2
    y[4, r, c] = x[r, 43 - index(c)] else (iota(16) % 4)
    y[5, r, c] = max(x[r, c] - 20, axis = 1, keepdims = true) + x[r, 7][:, None]
    y[6, r, c] = f16(bitcast({0}, bitcast(u8, x[r, c])))
  }}
  parallel r in 0..R, c in tiles(37, 16) {{ y[7, r, span(c.start, 16)] = x[r, c] else 1 }}
}})",
                    name_of(type)),
        {x, y});
    EXPECT_TRUE(matches(y, [&](At at) {
      const auto element = [&](Int column, double fill) {
        return column >= 0 && column < 42 ? nibble(type, x, at.j, column) : fill;
      };
      double top = -kInf;
      for (Int column = at.k / 16 * 16; column < at.k / 16 * 16 + 16; ++column)
        top = std::max(top, element(column, -kInf));
      const double own = element(at.k, 0);
      return Values{own,
                    own,
                    element(at.k + 4, 3),
                    element(at.k - 3, 2),
                    element(43 - at.k, real(at.k % 4)),
                    top - 20 + element(7, 0),
                    own,
                    at.k < 37 ? own : 1}[at.i];
    })) << name_of(type);
  }
}

TEST_P(Formats, FourBitsRoundAndStore) {
  const HostTensor x =
      list(F32, {0.25, 0.26, 0.75, -1.25, 1.75, 2.5, 3.5, -5, 5.1, 1e9, -kInf, kNan, -7.9, 9, 15.5, -0.1});
  const HostTensor floats(U8, {1, 8});
  const HostTensor integers(U8, {2, 8});
  const HostTensor naturals(U8, {1, 8});
  run(R"(kernel k(x: f32[N], out floats: f4e2m1[1, N], out integers: i4[2, N], out naturals: u4[1, N]) {
  scratch kept: f4e2m1[N]
  parallel i in tiles(N, 6) {
    kept[i] = x[i]
    floats[0, i] = kept[i]
    integers[0, i] = i4(x[i])
    integers[1, i] = index(i) * 3
    naturals[0, i] = u4(x[i])
  }
})",
      {x, floats, integers, naturals});
  const auto row = [](DType type, const HostTensor& packed, Int which) {
    Values values;
    for (Int column = 0; column < 16; ++column) values.push_back(nibble(type, packed, which, column));
    return values;
  };
  EXPECT_EQ(row(F4E2M1, floats, 0), (Values{0, 0.5, 1, -1, 2, 2, 4, -4, 6, 6, -6, 6, -6, 6, 6, 0}));
  EXPECT_EQ(row(I4, integers, 0), (Values{0, 0, 0, -1, 1, 2, 3, -5, 5, 7, -8, 0, -7, 7, 7, 0}));
  EXPECT_EQ(row(I4, integers, 1), (Values{0, 3, 6, -7, -4, -1, 2, 5, -8, -5, -2, 1, 4, 7, -6, -3}));
  EXPECT_EQ(row(U4, naturals, 0), (Values{0, 0, 0, 0, 1, 2, 3, 0, 5, 15, 0, 0, 0, 9, 15, 0}));
}

TEST_P(Formats, EveryEncodingOfAByteComesBack) {
  const HostTensor all = HostTensor(U8, {256}).fill([](At at) { return real(at.i); });
  for (const auto& [type, fraction_bits, bias] : {std::tuple{F8E4M3FNUZ, 3, 8}, {F8E5M2FNUZ, 2, 16}, {E8M0, 0, 127}}) {
    const HostTensor values(F32, {256});
    const HostTensor back(U8, {256});
    run(fmt::format(R"(kernel k(all: u8[256], out values: f32[256], out back: u8[256]) {{
  parallel _ in 0..1 {{ values[:] = bitcast({0}, all[:]) }}
  parallel _ in 0..1 {{ back[:] = bitcast(u8, {0}(values[:])) }}
}})",
                    name_of(type)),
        {all, values, back});
    EXPECT_TRUE(matches(values, [type = type, fraction_bits = fraction_bits, bias = bias](At at) {
      const auto bits = static_cast<int>(at.i);
      if (type == E8M0) return bits == 255 ? kNan : std::ldexp(1.0, bits - bias);
      const int exponent = bits % 128 >> fraction_bits;
      const int significand = bits % (1 << fraction_bits) + (exponent > 0 ? 1 << fraction_bits : 0);
      return bits == 128
                 ? kNan
                 : std::ldexp(bits < 128 ? significand : -significand, std::max(exponent, 1) - bias - fraction_bits);
    })) << name_of(type);
    EXPECT_TRUE(matches(back, all.values())) << name_of(type);
  }
}

TEST_P(Formats, FnuzAndE8m0RoundAndSaturate) {
  const HostTensor y(F32, {2, 6});
  run(R"(kernel k(x: f32[6], out y: f32[2, 6]) { parallel _ in 0..1 { y[:, :] = [f32(f8e4m3fnuz(x[:])), f32(e8m0(x[:]))] } })",
      {list(F32, {-1e-30, 1.49, 1.5, -3.125, kInf, 0}), y});
  EXPECT_TRUE(matches(y, {0, 1.5, 1.5, -3, 240, 0, 0x1p-100, 1, 2, 4, 0x1p127, 0x1p-127}));
}

TEST_P(Formats, ViewsReadABlockAsItsFields) {
  constexpr Int kBlocks = 5;
  const HostTensor file(U8, {3, kBlocks * 18});
  const HostTensor y(F32, {3, kBlocks * 32});
  const HostTensor x = whole(F32, {3, kBlocks * 32});
  run(R"(kernel k(x: f32[N, K], out file: u8[N, K / 32 * 18], out y: f32[N, K]) {
  let blocks = reshape(file, N, -1, 18)
  let (values, results) = (reshape(x, N, K / 32, 32), reshape(y, N * K / 32, 32))
  parallel n in 0..N, b in tiles(K / 32, 4) {
    bitcast(f16, blocks)[n, b, 0] = index(b) + 0.5
    bitcast(u4, blocks)[n, b, 4..36] = u4(values[n, b, :] + 8)
  }
  parallel n in 0..N, b in 0..K / 32 {
    results[n * (K / 32) + b, :] = (bitcast(u4, blocks)[n, b, 4..36] - 8) * bitcast(f16, blocks)[n, b, 0]
  }
})",
      {x, file, y});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at) * (real(at.j / 32) + 0.5); }));
  EXPECT_EQ(file(1, 19), 0x3E);  // the high byte of 1.5
  EXPECT_EQ(nibble(U4, file, 2, 36 + 4 + 3), x(2, 35) + 8);
}

TEST_P(Formats, AViewRefusesALayoutThatItCannotRead) {
  constexpr const char* kText = R"(kernel k(x: u8[R, C], out y: u32[R, C / 4]) {
  parallel r in 0..R, c in tiles(C / 4, 8) { y[r, c] = bitcast(u32, x)[r, c] }
})";
  const HostTensor y(U32, {3, 2});
  const auto refusal = [&](Strides strides) -> std::string {
    try {
      run(kText, {bytes({3, 8}, 1, strides), y});
    } catch (const Error& error) {
      return error.what();
    }
    return "none";
  };
  EXPECT_EQ(refusal(Strides::Aligned), "none");
  EXPECT_NE(refusal(Strides::Columns).find("must be contiguous from axis 1"), std::string::npos);
  EXPECT_NE(refusal(Strides::Shifted).find("multiples of 4 bytes"), std::string::npos);
  EXPECT_NE(refusal(Strides::Padded).find("multiples of 4 bytes"), std::string::npos);
}

TEST_P(Formats, ProductsTakeMixedOperands) {
  for (const auto& [left, right, options] : {std::tuple{F8E4M3, F8E5M2, ""},
                                             {F8E4M3FNUZ, F8E5M2FNUZ, ""},
                                             {F8E5M2, F8E4M3, R"(, precision = "f32")"},
                                             {F32, F32, R"(, precision = "tf32")"}}) {
    const HostTensor a = whole(left, {64, 96}, 1);
    const HostTensor b = whole(right, {32, 96}, 2);
    const HostTensor c(F32, {64, 32});
    run(fmt::format(R"(kernel k<A, B>(a: A[64, K], b: B[32, K], out c: f32[64, 32]) {{
  parallel _ in 0..1 {{
    var acc = zeros(f32, 64, 32)
    for k in tiles(K, 32) {{ acc += dot(a[:, k], transpose(b[:, k]){}) }}
    c[:, :] = acc
  }}
}})",
                    options),
        {a, b, c});
    EXPECT_TRUE(matches(c, [&](At at) { return total(96, [&](Int k) { return a(at.i, k) * b(at.j, k); }); }))
        << name_of(left);
  }
}

TEST_P(Formats, BlockScaledProducts) {
  const HostTensor w = bytes({24, 48});
  // An e8m0 scale leaves the weights exact in bf16, and an f32 one does not.
  for (const auto& [data, scale] : {std::pair{BF16, E8M0}, {F8E4M3, E8M0}, {F16, F32}}) {
    const HostTensor x = whole(data, {20, 96});
    const HostTensor s = HostTensor(scale, {24, 3}).fill([scale = scale](At at) {
      return std::ldexp(scale == F32 ? 1025 : 1, static_cast<int>(at.i % 3 - at.j));
    });
    const HostTensor y(F32, {20, 24});
    run(R"(kernel k<T, S>(x: T[M, K], w: f4e2m1[N, K], s: S[N, K / 32], out y: f32[M, N]) {
  parallel m in tiles(M, 16), n in tiles(N, 32) {
    var acc = zeros(f32, 16, 32)
    for k in tiles(K, 64) { acc += dot_scaled(x[m, k], None, transpose(w[n, k]), transpose(s[n, span(k.start / 32, 2)])) }
    y[m, n] = acc
  }
})",
        {x, w, s, y});
    EXPECT_TRUE(matches(y, [&](At at) {
      return total(96, [&](Int k) { return x(at.i, k) * nibble(F4E2M1, w, at.j, k) * s(at.j, k / 32); });
    })) << name_of(data);
  }
}

TEST_P(Formats, FastFormsAreClose) {
  const HostTensor x = HostTensor(F32, {200}).randomize(1, -3, 3);
  const HostTensor y(F32, {6, 200});
  run(R"(kernel k(x: f32[N], out y: f32[6, N]) {
  parallel i in tiles(N, 128) {
    let v = x[i]
    y[:, i] = [fast_sin(v), fast_cos(v), fast_tanh(v), fast_sqrt(abs(v)), fast_silu(v), fast_exp(v)]
  }
})",
      {x, y});
  EXPECT_TRUE(matches(
      y,
      [&](At at) {
        const double v = x(at.j);
        return Values{std::sin(v), std::cos(v), std::tanh(v), std::sqrt(std::abs(v)), v / (1 + std::exp(-v)),
                      std::exp(v)}[at.i];
      },
      1e-3));
}

TEST_P(Formats, AssemblyAgreesWithItsFunction) {
  const HostTensor x = HostTensor(U32, {70}).randomize(1, 0, 4e9);
  const HostTensor y(U32, {3, 70});
  run(R"(fn portable(a, b) = (u32(u64(a) * b >> 32), a ^ b)
fn on_amd(a, b) = asm("hip", "v_mul_hi_u32 $0, $2, $3\n v_xor_b32 $1, $2, $3", portable, a, b)
kernel k(x: u32[N], out y: u32[3, N]) {
  parallel i in tiles(N, 64) {
    let (high, mixed) = asm("sm_50", ".reg .b32 t; mul.hi.u32 t, $2, $3; xor.b32 $1, $2, $3; mov.b32 $0, t;", on_amd, x[i], u32(1000))
    y[:, i] = [high, mixed, full(u32, min(mixed | 1), 64)]
  }
})",
      {x, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    Int least = INT64_MAX;
    for (Int i = at.j / 64 * 64; i < std::min<Int>(70, at.j / 64 * 64 + 64); ++i)
      least = std::min(least, (integer(x(i)) ^ 1000) | 1);
    return real(at.i == 0 ? integer(x(at.j)) * 1000 >> 32 : at.i == 1 ? integer(x(at.j)) ^ 1000 : least);
  }));
}

}  // namespace
}  // namespace kiln::test
