// A reduction of many short rows along the lanes, such as the sums of a matrix-vector product. Folding one vector to
// one number takes a chain of shuffles, most of whose lanes are idle. So the vectors of as many rows as there are lanes
// are folded together: each round makes one vector out of two, and the last holds a result in every lane.
//
//     a0 a1 a2 a3      b0 b1 b2 b3       c0 c1 c2 c3      d0 d1 d2 d3
//     a0+a2 a1+a3 b0+b2 b1+b3            c0+c2 c1+c3 d0+d2 d1+d3
//     a c b d
//
// Every row is grouped alike, so its bits do not depend on its neighbours.

#include <algorithm>

#include "compiler/cpu/emit/combiner.h"
#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/emit/short_integers.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

// Each row gets a copy of the code that works out its elements, so heavier rows are taken one at a time.
constexpr int kHeaviestRow = 32;

// Partial results, and the row to which each lane belongs.
struct Partials {
  Vec values;
  std::vector<int> rows;
};

class ShortRows {
 public:
  ShortRows(Frame& frame, const ir::Op& op)
      : frame_(frame),
        op_(op),
        combiner_(frame, op),
        axis_(ir::FoldOp(op).axis()),
        extent_(frame.type_of(op.source()).shape[axis_]),
        lanes_(frame.plan.lanes),
        across_(frame.plan[op.result()].lane_axis + (frame.plan[op.result()].lane_axis >= axis_ ? 1 : 0)),
        takes_pairs_(adds(ir::FoldOp(op).combiner()) && is_short_product(frame.plan, op.source())),
        piece_(choose_piece()),
        rows_in_vector_(takes_pairs_ ? 2 * lanes_ / piece_ : 1) {}

  void emit() {
    const View home = frame_.home_of(op_.result());
    Domain rows = frame_.domain_of(op_.source());
    rows[axis_] = {};
    const int height = frame_.plan[op_.source()].weight() <= kHeaviestRow ? lanes_ : 1;
    for_each_point(frame_.builder, rows, across_, height,
                   [&](const Point& first) { home.write(first.without(axis_), reduce(first)); });
    frame_.bind(op_.result(), home);
  }

 private:
  static bool adds(const ir::Region& combiner) {
    return combiner.ops.size() == 1 && combiner.ops[0].applies(ScalarOp::Add) &&
           std::ranges::is_permutation(combiner.ops[0].operands, combiner.parameters);
  }

  int choose_piece() const {
    if (!takes_pairs_) return lanes_;
    return extent_ > kUnrolledRow && extent_ % (2 * lanes_) == 0 ? 2 * lanes_ : std::min(2 * lanes_, kRowPiece);
  }

  Vec combine(const Vec& a, const Vec& b) const { return combiner_({a}, {b})[0]; }

  // The pieces at `start` of the rows that share vector number `vector`. The last row fills any places left over.
  Vec read(const Point& first, int vector, const Vec& start) const {
    std::vector<Point> points;
    for (int i = 0; i < rows_in_vector_; ++i) {
      const int row = std::min(vector * rows_in_vector_ + i, first.lanes - 1);
      points.push_back(first.with(across_, first.index[across_] + row).along(axis_, start, piece_));
    }
    if (takes_pairs_) return read_pair_sums(frame_, op_.source(), points);
    return splat(frame_.read(op_.source(), points[0]), lanes_);
  }

  Vecs accumulate(const Point& first, int vectors) const {
    Builder& builder = frame_.builder;
    if (extent_ > kUnrolledRow) {
      const Vecs blanks(vectors, combiner_.blank(lanes_)[0]);
      return builder.loop(builder.integer(extent_ / piece_), blanks, [&](const Vec& piece, Vecs totals) {
        for (int i = 0; i < vectors; ++i) totals[i] = combine(totals[i], read(first, i, piece * piece_));
        return totals;
      });
    }
    Vecs totals;
    for (int i = 0; i < vectors; ++i) {
      Vec& total = totals.emplace_back(read(first, i, builder.integer(0)));
      for (int start = piece_; start < extent_; start += piece_)
        total = combine(total, read(first, i, builder.integer(start)));
    }
    return totals;
  }

  // Combines lanes that lie `distance` apart. Those of `a` end in the lower of the two places, and those of `b` in the
  // upper, so that one operand is a mere blend.
  Partials merge(const Partials& a, const Partials& b, int distance) const {
    const auto from_b = [&](int lane) { return (lane & distance) != 0; };
    const auto pick = [&](int flip) {
      return shuffle(a.values, b.values, lanes_, [&](int lane) { return (from_b(lane) ? lanes_ : 0) + (lane ^ flip); });
    };
    const Vec in_place = pick(0);
    Partials merged{combine(in_place, pick(distance)), a.rows};
    for (int lane = 0; lane < lanes_; ++lane) merged.rows[lane] = (from_b(lane) ? b : a).rows[lane];
    return merged;
  }

  Vec reduce(const Point& first) const {
    const int vectors = (first.lanes + rows_in_vector_ - 1) / rows_in_vector_;
    const int lanes_in_row = lanes_ / rows_in_vector_;
    std::vector<Partials> partials;
    for (const Vec& total : accumulate(first, vectors)) {
      std::vector<int> rows(lanes_);
      for (int lane = 0; lane < lanes_; ++lane)
        rows[lane] = static_cast<int>(partials.size()) * rows_in_vector_ + lane / lanes_in_row;
      partials.push_back({total, std::move(rows)});
    }
    for (int distance = lanes_in_row / 2; distance >= 1; distance /= 2) {
      std::vector<Partials> merged;
      for (std::size_t i = 0; i < partials.size(); i += 2)
        merged.push_back(merge(partials[i], partials[std::min(i + 1, partials.size() - 1)], distance));
      partials = std::move(merged);
    }
    const std::vector<int>& rows = partials[0].rows;
    return shuffle(partials[0].values, first.lanes,
                   [&](int row) { return static_cast<int>(std::ranges::find(rows, row) - rows.begin()); });
  }

  Frame& frame_;
  const ir::Op& op_;
  Combiner combiner_;
  int axis_;
  int extent_;
  int lanes_;
  int across_;  // the axis of the operand along which the rows of one vector of results lie
  bool takes_pairs_;
  int piece_;  // positions of a row in one vector
  int rows_in_vector_;
};

}  // namespace

void emit_short_rows(Frame& frame, const ir::Op& op) { ShortRows(frame, op).emit(); }

}  // namespace kiln::cpu
