// The manual's examples and the library's kernels, at ragged sizes, against references in `double`.

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Examples = BackendTest;
KILN_ON_EVERY_BACKEND(Examples);

constexpr const char* kGemm = R"(
kernel gemm<T, BM = [128, 64], BN = [256, 128, 64], BK = [64, 32]>(A: T[M, K], B: T[K, N], out C: T[M, N]) {
  parallel m in tiles(M, BM), n in tiles(N, BN) {
    var acc = zeros(f32, BM, BN)
    for k in tiles(K, BK) {
      acc += dot(A[m, k], B[k, n])
    }
    C[m, n] = acc
  }
})";

constexpr const char* kRecurrence = R"(
fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)

kernel recurrence<BL = 2048>(a: f32[R, L], b: f32[R, L], out h: f32[R, L]) {
  parallel r in 0..R, l in tiles(L, BL) {
    let (_, state) = scan(affine, (a[r, l], b[r, l]), axis = 0, across = l)
    h[r, l] = state
  }
})";

constexpr const char* kSsm = R"(
fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)

kernel ssm<T, N, BD = 32, BL = 64>(
    u: T[B, D, L], delta: T[B, D, L], A: f32[D, N], Bs: T[B, N, L], Cs: T[B, N, L], z: T[B, D, L]?,
    out y: T[B, D, L], out last: f32[B, D, N]) {
  parallel b in 0..B, d in tiles(D, BD) {
    var h = zeros(f32, BD, N)
    for l in tiles(L, BL) {
      let dt = where(live(l), softplus(delta[b, d, l]), 0)  // a step of 0 leaves h as it is
      let decay = exp(dt[:, None, :] * A[d, :][:, :, None])
      let input = (dt * u[b, d, l])[:, None, :] * Bs[b, :, l]
      let (_, states) = scan(affine, (decay, input), axis = 2, init = (1, h))
      h = states[:, :, -1]
      var result = sum(states * Cs[b, :, l], axis = 1)
      if has(z) { result *= silu(z[b, d, l]) }
      y[b, d, l] = result
    }
    last[b, d, :] = h
  }
})";

struct Product {
  DType type;
  Int m;
  Int k;
  Int n;
  Strides a = Strides::Rows;
  Strides b = Strides::Rows;
  Strides c = Strides::Rows;
};

void check_product(const std::string& backend, const std::string& program, const Product& p) {
  SCOPED_TRACE(fmt::format("{} {} x {} x {}, strides {} {} {}", name_of(p.type), p.m, p.k, p.n, static_cast<int>(p.a),
                           static_cast<int>(p.b), static_cast<int>(p.c)));
  const HostTensor a = HostTensor(p.type, {p.m, p.k}, p.a).randomize(1);
  const HostTensor b = HostTensor(p.type, {p.k, p.n}, p.b).randomize(2);
  const HostTensor c(p.type, {p.m, p.n}, p.c);
  run_on(backend, program, {a, b, c});
  const Values left = a.values();
  const Values right = b.values();
  const auto expected = [&](At at) {
    return total(p.k, [&](Int k) { return left[at.i * p.k + k] * right[k * p.n + at.j]; });
  };
  EXPECT_TRUE(matches(c, expected, tolerance_of(p.type)));
}

TEST_P(Examples, GemmInF32) { check_product(GetParam(), kGemm, {F32, 131, 77, 69}); }
TEST_P(Examples, GemmInF16) { check_product(GetParam(), kGemm, {F16, 70, 99, 133}); }
TEST_P(Examples, GemmInBF16WithAlignedRows) { check_product(GetParam(), kGemm, {BF16, 150, 200, 72}); }

TEST_P(Examples, LibraryGemm) {
  for (const Product& product : {Product{F32, 1, 1, 1}, {F32, 65, 33, 130}, {BF16, 128, 128, 256}}) {
    check_product(GetParam(), "lib:gemm", product);
  }
}

TEST_P(Examples, LibraryGemmInEveryOperandOrder) {
  for (const Strides a : {Strides::Rows, Strides::Columns}) {
    for (const Strides b : {Strides::Rows, Strides::Columns})
      check_product(GetParam(), "lib:gemm", {F16, 72, 136, 88, a, b, a});
  }
}

TEST_P(Examples, LibraryGemmWithAnyStrides) {
  check_product(GetParam(), "lib:gemm", {BF16, 37, 75, 45, Strides::Aligned, Strides::Aligned, Strides::Aligned});
  check_product(GetParam(), "lib:gemm", {F16, 37, 72, 40, Strides::Shifted, Strides::Padded, Strides::Spread});
  check_product(GetParam(), "lib:gemm", {F32, 37, 21, 40, Strides::Reversed, Strides::Spread, Strides::Reversed});
}

TEST_P(Examples, LibraryGemmOfNothing) {
  check_product(GetParam(), "lib:gemm", {F32, 0, 8, 8});
  check_product(GetParam(), "lib:gemm", {F32, 8, 0, 8});
  check_product(GetParam(), "lib:gemm", {BF16, 8, 0, 8});
}

void check_recurrence(const std::string& backend, const std::string& program, Int rows, Int length) {
  SCOPED_TRACE(fmt::format("{} x {}", rows, length));
  const HostTensor a = HostTensor(F32, {rows, length}).randomize(1, 0.9, 1);
  const HostTensor b = HostTensor(F32, {rows, length}).randomize(2);
  const HostTensor h(F32, {rows, length});
  run_on(backend, program, {a, b, h});
  double state = 0;
  EXPECT_TRUE(matches(h, [&](At at) { return state = (at.j == 0 ? 0 : a(at) * state) + b(at); }, 2e-5));
}

TEST_P(Examples, Recurrence) {
  check_recurrence(GetParam(), kRecurrence, 3, 4501);
  check_recurrence(GetParam(), kRecurrence, 1, 1);
}

TEST_P(Examples, LibraryRecurrence) {
  check_recurrence(GetParam(), "lib:recurrence", 2, 9004);
  check_recurrence(GetParam(), "lib:recurrence", 5, 77);
}

TEST_P(Examples, LibraryCumsum) {
  for (const auto& [type, rows, length] : {std::tuple{F32, 1, 20011}, {F32, 7, 300}, {I32, 2, 8192}, {F32, 2, 0}}) {
    const HostTensor x = whole(type, {rows, length});
    const HostTensor y(type, {rows, length});
    run("lib:cumsum", {x, y});
    double sum = 0;
    EXPECT_TRUE(matches(y, [&](At at) { return sum = (at.j == 0 ? 0 : sum) + x(at); })) << rows << " x " << length;
  }
}

void check_ssm(const std::string& backend, DType type, Int states, bool gated) {
  const Extents sizes = {2, 37, 139};
  const HostTensor u = HostTensor(type, sizes).randomize(1);
  const HostTensor delta = HostTensor(type, sizes).randomize(2, -3, 0);
  const HostTensor z = HostTensor(type, sizes).randomize(3, -2, 2);
  const HostTensor a = HostTensor(F32, {sizes[1], states}).randomize(4, -2, -0.1);
  const HostTensor b = HostTensor(type, {sizes[0], states, sizes[2]}).randomize(5);
  const HostTensor c = HostTensor(type, {sizes[0], states, sizes[2]}).randomize(6);
  const HostTensor y(type, sizes);
  const HostTensor last(F32, {sizes[0], sizes[1], states});
  run_on(backend, kSsm, {u, delta, a, b, c, gated ? Given(z) : Given(absent), y, last});

  Values h(static_cast<std::size_t>(last.count()));
  const auto step = [&](At at) {
    const double dt = std::log1p(std::exp(delta(at)));
    const double sum = total(states, [&](Int n) {
      double& state = h[(at.i * sizes[1] + at.j) * states + n];
      state = std::exp(dt * a(at.j, n)) * state + dt * u(at) * b(at.i, n, at.k);
      return state * c(at.i, n, at.k);
    });
    return gated ? sum * z(at) / (1 + std::exp(-z(at))) : sum;
  };
  EXPECT_TRUE(matches(y, step, tolerance_of(type)));
  EXPECT_TRUE(matches(last, h, 2e-5));
}

TEST_P(Examples, SsmInBF16WithAGate) { check_ssm(GetParam(), BF16, 16, true); }
TEST_P(Examples, SsmInF32WithThreeStates) { check_ssm(GetParam(), F32, 3, false); }

TEST_P(Examples, GemmWithABiasAndARelu) {
  const HostTensor a = whole(BF16, {100, 72}, 1);
  const HostTensor b = whole(BF16, {72, 136}, 2, Strides::Columns);
  const HostTensor bias = whole(F32, {136}, 3);
  const HostTensor c(F32, {100, 136});
  run(R"(kernel k(A: bf16[M, K], B: bf16[K, N], bias: f32[N], out C: f32[M, N]) {
    parallel m in tiles(M, 128), n in tiles(N, 128) {
      var acc = zeros(f32, 128, 128)
      for k in tiles(K, 32) { acc += dot(A[m, k], B[k, n]) }
      C[m, n] = max(acc + bias[n], 0)
    }
  })",
      {a, b, bias, c});
  EXPECT_TRUE(matches(
      c, [&](At at) { return std::max(0.0, bias(at.j) + total(72, [&](Int k) { return a(at.i, k) * b(k, at.j); })); }));
}

TEST_P(Examples, Softmax) {
  const HostTensor x = HostTensor(F32, {11, 150}).randomize(1, -30, -20);
  const HostTensor y(F32, {11, 150});
  run(R"(kernel k(x: f32[R, C], out y: f32[R, C]) {
    parallel r in tiles(R, 4) {
      var (top, mass) = (full(f32, -inf, 4), zeros(f32, 4))
      for c in tiles(C, 64) {
        let v = x[r, c] else -inf
        let higher = max(top, max(v, axis = 1))
        mass = mass * exp(top - higher) + sum(exp(v - higher[:, None]), axis = 1)
        top = higher
      }
      for c in tiles(C, 64) { y[r, c] = exp(x[r, c] - top[:, None]) / mass[:, None] }
    }
  })",
      {x, y});
  EXPECT_TRUE(matches(
      y, [&](At at) { return std::exp(x(at)) / total(150, [&](Int c) { return std::exp(x(at.i, c)); }); }, 2e-6));
}

// The last query sees every key, so with more queries than keys the first ones see none.
constexpr const char* kAttention = R"(
kernel attention<D, BQ = 64, BK = 32>(q: f16[Q, D], k: f16[K, D], v: f16[K, D], shift: f32, out o: f32[Q, D]) {
  parallel i in tiles(Q, BQ) {
    var (top, mass, acc) = (full(f32, -inf, BQ), zeros(f32, BQ), zeros(f32, BQ, D))
    for j in tiles(min(K, i.start + BQ + K - Q), BK) {
      let seen = index(j) <= index(i)[:, None] + K - Q && live(j)
      let scores = where(seen, dot(q[i, :], transpose(k[j, :])) + shift, -inf)
      let higher = max(top, max(scores, axis = 1))
      let base = where(higher == -inf, 0, higher)
      let (weights, rescale) = (f16(exp(scores - base[:, None])), exp(top - base))
      mass = mass * rescale + sum(weights, axis = 1)
      acc = acc * rescale[:, None] + dot(weights, v[j, :])
      top = higher
    }
    o[i, :] = where(mass[:, None] > 0, acc / mass[:, None], 0)
  }
})";

void check_attention(const std::string& backend, Int queries, Int keys, double shift) {
  constexpr Int kDepth = 32;
  // Sixteenths keep the scores exact beside a large shift.
  const HostTensor counts = whole(F32, {queries, kDepth}, 1);
  const HostTensor q = HostTensor(F16, {queries, kDepth}).fill([&](At at) { return counts(at) / 16; });
  const HostTensor k = whole(F16, {keys, kDepth}, 2);
  const HostTensor v = HostTensor(F16, {keys, kDepth}).randomize(3);
  const HostTensor o(F32, {queries, kDepth});
  run_on(backend, kAttention, {q, k, v, shift, o});
  const HostTensor weight = HostTensor(F64, {queries, keys}).fill([&](At at) {
    return at.j > at.i + keys - queries ? 0 : std::exp(total(kDepth, [&](Int d) { return q(at.i, d) * k(at.j, d); }));
  });
  const auto expected = [&](At at) {
    const double mass = total(keys, [&](Int j) { return weight(at.i, j); });
    return mass == 0 ? 0 : total(keys, [&](Int j) { return weight(at.i, j) * v(j, at.j); }) / mass;
  };
  EXPECT_TRUE(matches(o, expected, 1e-3));
}

TEST_P(Examples, AttentionWithVeryLowScores) { check_attention(GetParam(), 70, 101, -1e5); }
TEST_P(Examples, AttentionWithMoreQueriesThanKeys) { check_attention(GetParam(), 140, 45, 0); }

TEST_P(Examples, AConvolutionFedInChunksEqualsOneCall) {
  const HostTensor x = whole(F32, {5, 9}, 1);
  const HostTensor w = whole(F32, {5, 4}, 2);
  const HostTensor state = HostTensor(F32, {5, 3}).fill([](At) { return 0; });
  const HostTensor y(F32, {5, 9});
  for (Int start = 0, length = 1; start < 9; start += length, length = 3 - length) {
    run(R"(kernel k(x: f32[D, L], w: f32[D, 4], inout state: f32[D, 3], out y: f32[D, L]) {
      parallel d in tiles(D, 4) {
        for l in tiles(L, 8) {
          var sum = zeros(f32, 4, 8)
          unroll for tap in 0..4 { sum += w[d, tap][:, None] * (x[d, l + tap - 3] + state[d, l + tap]) }
          y[d, l] = sum
        }
        state[d, :] = x[d, span(L - 3, 3)] + state[d, span(L, 3)]
      }
    })",
        {x.view_of({5, length}, {9, 1}, start), w, state, y.view_of({5, length}, {9, 1}, start)});
  }
  EXPECT_TRUE(
      matches(y, [&](At at) { return total(4, [&](Int tap) { return w(at.i, tap) * x(at.i, at.j + tap - 3); }); }));
}

TEST_P(Examples, AStatePassesThroughAnEmptySequenceOfAPackedBatch) {
  const HostTensor offsets = list(I32, {0, 5, 5, 45, 46});
  const HostTensor x = whole(I32, {46});
  const HostTensor state = list(I32, {10, 20, 30, 40});
  const HostTensor y(I32, {46});
  run(R"(kernel k(offsets: i32[S + 1], x: i32[L], inout state: i32[S], out y: i32[L]) {
    parallel s in 0..S {
      var h = state[s]
      for l in tiles(offsets[s], offsets[s + 1], 16) {
        let sums = cumsum(x[l], axis = 0, init = h)
        y[l] = sums
        h = sums[-1]
      }
      state[s] = h
    }
  })",
      {offsets, x, state, y});
  Values expected = {10, 20, 30, 40};
  EXPECT_TRUE(matches(y, [&](At at) { return expected[at.i < 5 ? 0 : at.i < 45 ? 2 : 3] += x(at); }));
  EXPECT_TRUE(matches(state, expected));
}

}  // namespace
}  // namespace kiln::test
