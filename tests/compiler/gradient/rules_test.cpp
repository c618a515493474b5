// Each construct's gradient, against finite differences.

#include "tests/compiler/gradient/finite_differences.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

constexpr const char* kFunctions = R"(
fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)
fn rotate((a1, i1, b1, j1), (a2, i2, b2, j2)) =
    (a2 * a1 - i2 * i1, a2 * i1 + i2 * a1, a2 * b1 - i2 * j1 + b2, a2 * j1 + i2 * b1 + j2)
fn triangular((p1, q1, r1), (p2, q2, r2)) = (p1 + p2, q1 + q2, r1 + r2 + p1 * q2)
fn log_add(a, b) = max(a, b) + log1p(exp(-abs(a - b)))
fn higher((v1, w1), (v2, w2)) = where(v2 > v1, (v2, w2), (v1, w1))
)";

class Gradients : public BackendTest {
 public:
  static std::vector<std::string> some_backends() {
    std::vector<std::string> chosen = backends();
    if (chosen.size() > 4)
      std::erase_if(chosen,
                    [](const std::string& name) { return name == "sm_61" || name == "sm_80" || name == "gfx1100"; });
    return chosen;
  }

 protected:
  static void check(Differentiable problem) {
    EXPECT_TRUE(matches_finite_differences(GetParam(), problem));
    problem.has_tape = true;
    if (GetParam() == "interpreter") {
      EXPECT_TRUE(matches_finite_differences(GetParam(), problem)) << "with a tape";
    }
  }

  // Every size leaves padding.
  static void check_body(const std::string& body, std::int64_t columns = 21) {
    check({kFunctions +
               ("kernel k(x: f64[R, C], z: f64[R, C], w: f64[C], s: f64[], out y: f64[R, C]) {\n" + body + "\n}"),
           {{"R", 5}, {"C", columns}}});
  }

  static void check_tile(const std::string& statements) {
    check_body("parallel r in tiles(R, 4), c in tiles(C, 8) { let (a, b) = (x[r, c], z[r, c])\n" + statements + " }");
  }

  static void check_row(const std::string& statements, std::int64_t columns = 21) {
    check_body("parallel r in 0..R {\n" + statements + " }", columns);
  }
};
INSTANTIATE_TEST_SUITE_P(, Gradients, testing::ValuesIn(Gradients::some_backends()), BackendTest::label_of);

TEST_P(Gradients, OfElementwiseOps) {
  check_tile("y[r, c] = exp(a) * exp2(b) - log(a + 2) / log2(b + 3) + log1p(a * a) + sqrt(b + 2) * rsqrt(a + 2)");
  check_tile("y[r, c] = sin(a) * cos(b) + tanh(a * b) - erf(b) + silu(a) * softplus(-b) + fma(a, b, abs(a))");
  check_tile(
      "y[r, c] = min(a, b) * max(a, 0) + (a * 5) % (b + 2) + floor(a * 3) * b + pow(a + 2, b) + clamp(b, -0.5, 0.5)");
}

TEST_P(Gradients, StayFiniteWhereTheForwardPassIgnoresAValue) {
  check_tile("y[r, c] = where(a > 0, sqrt(a) * s[], b) + w[c] * log(b * b) * s[]");
  check_tile("let root = sqrt(x[0, 0] - 2) * s[]; if s[] > 2 { y[r, c] = root } else { y[r, c] = a }");
  check_row("var t = 0.0; for c in tiles(C, 8) { t += sum(sqrt(x[r, c] * x[r, c] * exp(s[]))) }; y[r, 0] = t");
  check_tile("y[r, c] = pow(max(a, 0), 2.5 + s[])");
}

TEST_P(Gradients, OfRearrangements) {
  check_tile("y[r, c] = flip(x[r, c] else 0) * b");
  check_tile("let v = x[r, c] else s[]; y[r, c] = concat(v[:, 4..8] * v[:, 0..4], v[:, 2..6], axis = 1)");
  check_tile("var v = x[r, c] else 1; v[1..3] = reshape(transpose(v)[0..4], 2, 8) * s[]; y[r, c] = v * v");
  check_tile("let v = w[c] else 0; y[r, c] = v[i32(abs(b) * 9)] * a + sort(a * b)");
}

TEST_P(Gradients, OfStencils) {
  check_tile("y[r, c] = x[r - 1, c] + x[r + 1, c] * b + sin(x[r, c - 1] * x[r, c + 9]) * index(c) - 4 * a");
  check_tile(R"(var t = zeros(f64, 4, 8); for j in 0..C / 5 { t += x[r, span(c.start + 2 * j - 3, 8)] * w[j] }
                y[r, c] = tanh(t) * sum(b))");
  check_tile("y[r, c] = cumsum(x[r, c - 1], axis = 1) * x[r, c + 1] * iota(8) + cumsum(z[r - 2, c] * b, axis = 1)");
  check_row("for c in tiles(C, 8) { y[r, c] = sin(x[r - 1, c + 1] * x[r, c - 2]) * (r % 2 + 1) + w[c - 1] * w[c] }");
  check_body("parallel r in 1..R - 1, c in tiles(1, C - 9, 8) { y[r, c] = x[r - 1, c + 7] * sin(x[r + 1, c - 1]) }");
  check_body(R"(parallel r in tiles(R, 2), c in tiles(C, 4) { var t = zeros(f64, 8, 3)
      for j in 0..4 { t += dot(reshape(x[r + j / 2, c - j % 2] else 0, 8, 1), z[j, None, 0..3]) }
      y[r, c] = reshape(sum(sin(t), axis = 1), 2, 4) })");
}

TEST_P(Gradients, OfReductions) {
  check_tile("y[r, c] = sum(a * b, axis = 0) * max(a, axis = 1, keepdims = true) + min(b) * mean(a)");
  check_tile(
      "y[r, c] = reduce(mul, a, axis = 1)[:, None] + reduce(log_add, b, axis = 0) + reduce(higher, (a, b), axis = "
      "0)[1]");
  check_tile("y[r, c] = a * sum(a * b, axis = 1, across = c)[:, None] + max(b, axis = 0, across = r)");
  check_tile("y[r, c] = reduce(affine, (a, b), axis = 1, across = c)[1][:, None] * w[c]");
  check_body("parallel r in 0..R, c in tiles(C, 8) { y[r, 0] = sum(sin(x[r, c]) * w[c], axis = 0, across = c) }");
}

TEST_P(Gradients, OfScans) {
  check_tile("y[r, c] = cumsum(a, axis = 1) * cumsum(b, axis = 0, reverse = true, exclusive = true, init = w[c])");
  check_tile("y[r, c] = scan(affine, (a, b), axis = 1)[1] + scan(max, a, axis = 0) + scan(log_add, b, axis = 1)");
  check_tile("let (_, _, re, im) = scan(rotate, (a, b, b, w[c]), axis = 1, reverse = true); y[r, c] = re * im");
  check_tile("let (p, h) = scan(affine, (a, b), axis = 1, exclusive = true, init = (s[], x[r, 0])); y[r, c] = p + h");
  // A decay that is an exponential, and a last state that is used again.
  check_tile("let (_, h) = scan(affine, (exp2(a * w[c]), b), axis = 0); y[r, c] = h[0] * h[-1] + h");
  // Its Jacobian is sparse.
  check_tile("y[r, c] = scan(triangular, (a, b, a * b), axis = 1)[2]");
}

TEST_P(Gradients, OfScansAcrossTiles) {
  check_tile(
      "let v = z[r, c] else s[]; y[r, c] = a * sum(scan(affine, (sin(v), v), axis = 0, across = r, reverse = true)[1], "
      "axis = 0)");
  check_tile("y[r, c] = scan(affine, (a * w[c], b), axis = 1, across = c)[1]");
  check_tile("y[r, c] = scan(affine, (a, b), axis = 1, across = c, reverse = true, init = (1, z[r, 1]))[1]");
  check_tile("y[r, c] = sin(cumsum(a, axis = 0, across = r)) + scan(higher, (a, b), axis = 1, across = c)[1]");
  check_tile("y[r, c] = scan(affine, (a, b), axis = 1, across = c)[1][:, -1, None] * b");
}

TEST_P(Gradients, OfLoops) {
  check_row("var h = s[]; for t in 0..C { h = tanh(h * x[r, t] + z[r, t] * w[t]); y[r, t] = h }");
  check_row(
      "var h = 0.0; for c in reverse(tiles(C, 8)) {\n"
      "let v = scan(affine, (x[r, c], z[r, c]), axis = 0, init = (1, h), reverse = true)[1]; y[r, c] = v; h = v[0] }");
  check_row(
      "var (p, q) = (x[r, 0], s[]); for i in 0..r { for j in i..C { (p, q) = (sin(q) * w[j], p + z[r, j]) } }; y[r, 1] "
      "= p * q");
  check_row(
      "var t = 1.0; for c in tiles(C, 8) { if x[r, c.start] > 0 { t *= sum(z[r, c]) } else { t += s[] } }; y[r, 0] = "
      "t");
}

TEST_P(Gradients, OfLoopsThatLeaveEarly) {
  check_row("var t = x[r, 0] + 3; while t > 0.5 { t = t * 0.7 + z[r, 0] * 0.1 }; y[r, 0] = t");
  check_row(
      "if x[r, 1] > 0.5 { return }; var t = s[]\n"
      "for j in 0..C { if z[r, j] > 0.8 { break }; if z[r, j] < -0.5 { continue }; t = sin(t + x[r, j]); y[r, j] = t "
      "}");
}

TEST_P(Gradients, OfLoopsWithCheckpoints) {
  const std::string trip = "{ h = sin(h + x[r, t % C] * v); y[r, t] = sum(h) }";
  check_row("let v = w[0..16]; var h = v; for t in 0..C " + trip, 150);
  check_row("let v = w[0..16]; var h = v; for t in 0..i64(z[r, 0] * 70 + 75) " + trip, 150);
}

TEST_P(Gradients, OfSoftmaxes) {
  check_row("let v = x[r, span(0, 32)] else -inf; let e = exp(v - max(v)); y[r, span(0, 32)] = e / sum(e)");
  check_tile(
      "let e = exp(a - max(a, axis = 1, across = c)[:, None]); y[r, c] = e / sum(e, axis = 1, across = c)[:, None]");
  const std::string online =
      "var (top, total) = (-inf, 0.0); for c in tiles(C, 8) {\n"
      "let higher = max(top, max(x[r, c])); total = total * exp(top - higher) + sum(exp(x[r, c] - higher) * "
      "exp(w[c]))\n"
      "top = higher }\n";
  check_row(online + "y[r, 0] = top + log(total) - x[r, i64(z[r, 0] * 12 + 10)]");
  check_row(online + "y[r, 0] = top * total");
  check_row(
      "var (top, total) = (-inf, 0.0); for c in tiles(C, 8) {\n"
      "let v = where(index(c) > 8, x[r, c], -inf); let higher = max(top, max(v)); let shift = where(higher == -inf, 0, "
      "higher)\n"
      "total = total * exp(top - shift) + sum(exp(v - shift)); top = higher }; y[r, 0] = top + log(total)");
  check_row(online + "for c in tiles(C, 8) { y[r, c] = exp(x[r, c] - top) / total }");
}

TEST_P(Gradients, OfOnlineSoftmaxesThatGoOnFromOthers) {
  const auto over = [](const std::string& range, const std::string& more = "") {
    return "for c in tiles(" + range + ", 4) { let higher = max(top, max(x[r, c]))\n" + more +
           "\ntotal = total * exp((top - higher) * rate) + sum(exp((x[r, c] - higher) * rate) * exp(w[c]))\n"
           "top = higher }\n";
  };
  const std::string rate = "let rate = 2 + s[]\n";
  const std::string end = "y[r, 0] = top * rate + log(total)";
  check_row(rate + "var (top, total) = (-inf, 0.0)\n" + over("r * 4") + over("r * 4, C") + end);
  check_row(rate + "var (top, total) = (z[r, 0] + 1, exp(z[r, 1]))\n" + over("r * 4") + end);
  check_row(rate + "var (top, total) = (-inf, exp(z[r, 1]))\n" + over("r * 4") + "y[r, 0] = total");
  check_row(rate + "var (top, total, other) = (-inf, 1.0, s[])\n" + over("C", "other = sin(other) + sum(z[r, c])") +
            end + " + other");
  check_row(
      rate + "var (top, total, peak, mass) = (-inf, 0.0, -inf, 0.0)\n" +
      over("C", "let up = max(peak, max(z[r, c])); mass = mass * exp(peak - up) + sum(exp(z[r, c] - up)); peak = up") +
      end + " * (peak + log(mass))");
}

TEST_P(Gradients, OfTilesThatIterationsShare) {
  check_tile("y[r, c] = a * x[r, c - 1] + x[r + 1, c + 2] * w[c + 1]");
  check_body("parallel r in 0..R, c in 0..C { y[r, c] = x[r / 2, c] * z[r % 2, c / 3] * w[r + c] }");
  check_body("parallel i in 0..R * 3 { let c = span(i % 3 * 8, 8); y[i / 3, c] = x[i / 3, c] * z[0, span(i, 8)] }");
  check_row("for c in tiles(r, C, 8) { y[r, c] = x[r, c] * w[c] }; for j in 0..3 { y[r, j] = sum(x[j, span(r, 4)]) }");
  check_row("var t = 0.0; for j in 0..r * 4 { t += sin(x[j / 4, j % 4] * z[r, 0]) }; y[r, 0] = t");
}

TEST_P(Gradients, OfGathersAndScatters) {
  check_tile("y[r, c] = w[i64(b * 12 + 10)] * x[i64(z[r, 0] * 3 + 2), c]");
  check_body(
      "parallel r in 0..R, c in tiles(C, 8) { y[r, c] = 0 }\n"
      "parallel r in 0..R, c in tiles(C, 8) { atomic_add(y[r / 2, i64(z[r, c] * 12 + 10)], sin(x[r, c])) }");
  check_row("for c in tiles(C, 8) { y[r, C - 1 - index(c)] = x[r, c] * w[c] }");
}

TEST_P(Gradients, ThroughMemory) {
  check_body(
      "scratch t: f64[R, C]\nparallel r in 0..R, c in tiles(C, 8) { t[r, c] = sin(x[r, c]) * w[c] }\n"
      "parallel r in tiles(R, 2), c in 0..C { y[r, c] = t[r, c] * t[r - 1, C - 1 - c] }");
  check_body(
      "parallel r in 0..R, c in tiles(C, 8) { y[r, c] = x[r, c] }\n"
      "parallel r in 0..R { for c in tiles(C, 8) { y[r, c] *= z[r, c] }; for t in 1..C { y[r, t] += sin(y[r, t - 1]) } "
      "}");
  check_tile("y[r, c] = a; if s[] < 2 { y[r, span(c.start, 3)] = z[r, span(c.start, 3)] * s[] }");
  check_body(
      "let (from, to) = (reshape(x, -1), reshape(y, -1))\nparallel i in tiles(R * C, 16) { to[i] = from[i] * x[0, 1] "
      "}");
  check(
      {"kernel k(x: f64[N], inout state: f64[N], out y: f64[N]) {\n"
       "parallel i in tiles(N - 2, 8) { state[i] = sin(state[i]) * x[i]; y[i] = state[i] * x[i] } }",
       {{"N", 21}}});
}

TEST_P(Gradients, OfProductsInsideALoop) {
  const auto over_columns = [](const std::string& before, const std::string& inside, const std::string& after) {
    check_body("parallel r in tiles(R, 4) { " + before + "\nfor c in tiles(C, 8) { var acc = zeros(f64, 4, 8)\n" +
               "for j in tiles(C, 4) { acc += dot(x[r, j], z[j, c]) }\n" + inside + " }\n" + after + " }");
  };
  over_columns("let first = sum(x[r, span(0, 4)], axis = 1)", "y[r, c] = sin(acc) * first[:, None]", "");
  over_columns("var total = zeros(f64, 4)", "total += sum(sin(acc), axis = 1)", "y[r, 0] = total");
  over_columns("var run = zeros(f64, 4, 8)", "run = sin(run) + acc; y[r, c] = run", "");
}

TEST_P(Gradients, OfProducts) {
  const std::string head =
      "kernel k(A: f64[B, M, K], W: f64[N, K], V: f64[K, N], bias: f64[N], out C: f64[B, M, N]) {\n";
  const std::map<std::string, std::int64_t> sizes = {{"B", 2}, {"M", 21}, {"N", 19}, {"K", 13}};
  check({head + R"(parallel b in 0..B, m in tiles(M, 16), n in tiles(N, 8) {
      var (p, q) = (zeros(f64, 16, 8), zeros(f64, 16, 8))
      for j in tiles(K, 4) { p += dot(A[b, m, j], transpose(W[n, j])); q += dot(A[b, m, j], V[j, n]) }
      C[b, m, n] = silu(p + bias[n]) * q } })",
         sizes});
  check({head + R"(parallel m in tiles(M, 8), n in tiles(N, 8) {
      C[0..2, m, n] = dot(sin(A[0..2, m, 0..16]), [V[0..16, n], transpose(W[n, 0..16])]) } })",
         sizes,
         {},
         {"dbias"}});
}

TEST_P(Gradients, OfAttention) {
  const auto attention = [](const std::string& keys, const std::string& shift) {
    return R"(kernel k(Q: f64[H, N, 8], K: f64[G, N, 8], V: f64[G, N, 8], sink: f64[H], out O: f64[H, N, 8]) {
      parallel h in 0..H, m in tiles(N, 8) {
        var (acc, top, total) = (zeros(f64, 8, 8), full(f64, -1e30, 8), zeros(f64, 8))
        for n in )" +
           keys + R"( {
          let s = where(index(m)[:, None] >= index(n), dot(Q[h, m, :] * 0.5, transpose(K[h / (H / G), n, :])), -inf)
          let higher = max(top, max(s, axis = 1))
          let (p, shrink) = (exp(s - higher[:, None])" +
           shift + R"(), exp(top - higher))
          total = total * shrink + sum(p, axis = 1)
          acc = acc * shrink[:, None] + dot(p, V[h / (H / G), n, :])
          top = higher
        }
        O[h, m, :] = acc / (total + exp(sink[h] - top))[:, None] } })";
  };
  const std::map<std::string, std::int64_t> sizes = {{"H", 4}, {"G", 2}, {"N", 19}};
  check({attention("tiles(min(N, m.start + 7), 4)", ""), sizes});
  check({attention("tiles(min(N, m.start + 8), 4)", ""), sizes});
  check({attention("tiles(max(m.start - 5, 0), N, 8)", ""), sizes});
  check({attention("tiles(N, 8)", " * 0.9"), sizes});
}

TEST_P(Gradients, OfPackedSequences) {
  check({R"(kernel k(x: f64[L], a: f64[L], offsets: i32[4], out y: f64[L]) {
      parallel i in 0..3 {
        var h = 0.0
        for l in tiles(offsets[i], offsets[i + 1], 4) {
          let v = scan(fn((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2), (a[l], x[l]), init = (1, h))[1]
          y[l] = v; h = v[-1] } } })",
         {{"L", 50}},
         {{"offsets", {0, 41, 41, 48}}}});
}

TEST_P(Gradients, TakeOptionalTensorsAndSavedOutputs) {
  const std::string text = kFunctions + std::string(R"(
      kernel k(a: f64[R, L], b: f64[R, L], bias: f64[L]?, out h: f64[R, L], out last: f64[R]?) {
        parallel r in 0..R, l in tiles(L, 8) {
          var x = b[r, l]
          if has(bias) { x += bias[l] }
          let v = scan(affine, (a[r, l], x), axis = 0, across = l)[1]
          h[r, l] = v
          if has(last) { if l.start + 8 >= L { last[r] = sin(v[-1]) } } } })");
  const std::map<std::string, std::int64_t> sizes = {{"R", 3}, {"L", 21}};
  check({text, sizes, {}, {"dh", "da"}});
  check({text, sizes});
  check({text, sizes, {}, {"bias", "last"}});
  check_tile("let v = scan(affine, (a, b), axis = 1, across = c, reverse = true)[1]; y[r, c] = v");
  check({text + "\nkernel k_backward(a, h, dh, da, db) = gradient(k)", sizes, {}, {"bias", "last"}});
}

TEST_P(Gradients, TakeASavedSumInPlaceOfItsTerms) {
  check({R"(kernel k(a: f64[R, L], b: f64[R, L], out total: f64[R, L], out y: f64[R, L]) {
           parallel r in tiles(R, 2), l in tiles(L, 8) {
             let v = a[r, l] - b[r, l]
             total[r, l] = v
             y[r, l] = v * sum(cos(v), axis = 1)[:, None] } }
         kernel k_backward(total, dtotal, dy, da, db) = gradient(k))",
         {{"R", 3}, {"L", 21}}});
}

TEST_P(Gradients, FollowAnAuthorsRule) {
  check_tile(
      "let v = a * s[]; y[r, c] = with_gradient(sin(v) * w[c], (v, w[c]), fn(dy) = (dy * cos(v) * w[c], sum(dy * "
      "sin(v), axis = 0)))");
  check_tile(
      "fn times(p, q) = with_gradient(p * q, (p, q), fn(dy) = (dy * q, dy * p)); y[r, c] = scan(times, a, axis = 1)");
  const HostTensor x = HostTensor(DType::F32, {5}).fill({-1.6, 0, 0.4, 1.2, 3});
  const HostTensor dy = HostTensor(DType::F32, {5}).fill({1, 2, 3, -4, 5});
  const HostTensor dx(DType::F32, {5});
  const auto gradient_of = [&](const std::string& expression) {
    run_on(GetParam(),
           "kernel k(x: f32[N], out y: f32[N]) { parallel i in tiles(N, 4) { let v = x[i]; y[i] = " + expression +
               " } }\nkernel g = gradient(k)",
           {x, dy, dx}, {}, "g");
    return dx.values();
  };
  EXPECT_EQ(gradient_of("with_gradient(round(v), v, fn(g) = clamp(g, -2, 2))"), (std::vector<double>{1, 2, 2, -2, 2}));
  EXPECT_NEAR(gradient_of("pow(v - 2, 2.5)")[4], 12.5, 1e-4);
  EXPECT_EQ(gradient_of("max(v, 0) + stop_gradient(v * v)"), (std::vector<double>{0, 0, 3, -4, 5}));
}

}  // namespace
}  // namespace kiln::test
