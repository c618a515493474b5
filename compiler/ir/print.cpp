#include "compiler/ir/print.h"
#include "compiler/ir/operands.h"

#include <fmt/core.h>

#include <array>

#include "runtime/support/os/files.h"
#include "runtime/support/overloaded.h"
#include "runtime/types/scalar_text.h"

namespace kiln::ir {
namespace {

std::string window(const std::vector<int>& offsets, std::optional<int> moving_axis) {
  return list(offsets) + (moving_axis ? fmt::format(" moving_axis={}", *moving_axis) : "");
}

std::string use(Value value) { return fmt::format("%{}", index_of(value)); }

std::string scan_heading(const Scan& scan) {
  return fmt::format("scan axis={}{}{}{}{}", scan.axis, scan.reverse ? " reverse" : "",
                     scan.exclusive ? " exclusive" : "", scan.has_init ? " init" : "",
                     scan.across ? fmt::format(" across={}", *scan.across) : "");
}

// It also prints IR that the verifier refuses, so it trusts no index.
class Printer {
 public:
  std::string text;

  explicit Printer(const Kernel& kernel) : kernel_(kernel) {}

  void print(const Op& op, int depth) {
    text.append(2 * static_cast<std::size_t>(depth), ' ');
    if (!op.results.empty()) text += definitions(op.results) + " = ";
    text += heading(op);
    if (!op.operands.empty() && op.access() == nullptr) text += " " + join(op.operands, use);
    for (const Region& region : op.regions) {
      text += region.parameters.empty() ? " {\n" : fmt::format(" ({}) {{\n", definitions(region.parameters));
      for (const Op& inner : region.ops) print(inner, depth + 1);
      if (!region.yields.empty()) text += fmt::format("{:{}}yield {}\n", "", 2 * depth + 2, join(region.yields, use));
      text.append(2 * static_cast<std::size_t>(depth), ' ') += '}';
    }
    text += '\n';
  }

 private:
  Type type_of(Value value) const { return index_of(value) < kernel_.types.size() ? kernel_.type_of(value) : Type{}; }

  std::string definitions(const std::vector<Value>& values) const {
    return join(values, [&](Value value) { return use(value) + ": " + to_string(type_of(value)); });
  }

  static std::string operand(const Op& op, int index) {
    return index < std::ssize(op.operands) ? use(op.operands[index]) : "?";
  }

  std::string place(const Op& op) const {
    const auto show = [&](const Subscript& subscript) {
      if (subscript.kind != Subscript::Kind::Span) return operand(op, subscript.operand);
      return fmt::format("span({} below {}, axis={})", operand(op, subscript.operand),
                         operand(op, subscript.operand + 1), subscript.tile_axis);
    };
    const auto tensor = static_cast<std::size_t>(op.access()->tensor);
    return fmt::format("{}[{}]", tensor < kernel_.tensors.size() ? kernel_.tensors[tensor].name : "?",
                       join(op.access()->subscripts, show));
  }

  std::string heading(const Op& op) const {
    using Text = std::string;
    const DType type = op.results.empty() ? DType::I64 : type_of(op.result()).dtype;
    return std::visit(
        Overloaded{
            [&](const Literal& literal) { return format_scalar(type, literal.value); },
            [](const Argument& argument) {
              const auto [kind, index, axis] = argument.input;
              if (kind == Input::Kind::Stride) return fmt::format("stride {} of parameter {}", axis, index);
              return fmt::format("{} {}", kind == Input::Kind::Size ? "size" : "parameter", index);
            },
            [](const Iota&) -> Text { return "iota"; },
            [](const Elementwise& elementwise) { return Text(name_of(elementwise.op)); },
            [](const Broadcast&) -> Text { return "broadcast"; },
            [](const Reshape&) -> Text { return "reshape"; },
            [](const Permute& permute) { return "permute " + list(permute.axes); },
            [](const Slice& slice) { return "slice " + window(slice.offsets, slice.moving_axis); },
            [](const Insert& insert) { return "insert " + window(insert.offsets, insert.moving_axis); },
            [](const Gather& gather) { return fmt::format("gather axis={}", gather.axis); },
            [](const Dot& dot) -> Text {
              if (dot.form != Dot::Form::Plain) return "dot scaled";
              return !dot.tf32 ? "dot" : *dot.tf32 ? "dot tf32" : "dot exact";
            },
            [](const Reduce& reduce) { return fmt::format("reduce axis={}", reduce.axis); },
            [](const Scan& scan) { return scan_heading(scan); },
            [&](const Load&) { return fmt::format("load {} else {}", place(op), operand(op, 0)); },
            [&](const Store&) { return fmt::format("store {} = {}", place(op), operand(op, 0)); },
            [&](const Atomic& atomic) {
              const Text expected = atomic.op == AtomicOp::Cas ? use(AccessOp(op).expected()) + ", " : "";
              return fmt::format("atomic_{} {}, {}{}", name_of(atomic.op), place(op), expected, operand(op, 0));
            },
            [](const For& loop) -> Text { return loop.leaves_early ? "for.while" : "for"; },
            [](const If&) -> Text { return "if"; },
            [](const Parallel&) -> Text { return "parallel"; },
            [](const Require& require) { return "require " + quote(require.message); },
            [](const Assert& claim) { return (claim.is_required ? "require " : "assert ") + quote(claim.message); },
            [](const WithGradient&) { return std::string("with_gradient"); },
            [](const Print& print) { return "print " + quote(print.text); },
        },
        op.kind);
  }

  const Kernel& kernel_;
};

}  // namespace

std::string list(const std::vector<int>& numbers) {
  return "[" + join(numbers, [](int number) { return std::to_string(number); }) + "]";
}

std::string quote(std::string_view text) {
  std::string quoted;
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return '"' + quoted + '"';
}

std::string to_string(const Type& type) {
  return fmt::format("{}{}", name_of(type.dtype), type.is_scalar() ? "" : list(type.shape));
}

std::string to_string(const Kernel& kernel) {
  constexpr std::array<std::string_view, 3> roles = {"in", "out", "inout"};
  Printer printer(kernel);
  printer.text = fmt::format("kernel {} {{\n", kernel.name);
  for (const Tensor& tensor : kernel.tensors) {
    printer.text +=
        fmt::format("  {} {}: {}[{}]\n", tensor.parameter ? roles[static_cast<std::size_t>(tensor.access)] : "scratch",
                    tensor.name, name_of(tensor.dtype), join(tensor.extents, use));
  }
  for (const Op& op : kernel.body.ops) printer.print(op, 1);
  return printer.text + "}\n";
}

std::string to_string(const Kernel& kernel, const Op& op) {
  Printer printer(kernel);
  printer.print(op, 0);
  printer.text.pop_back();
  return printer.text;
}

std::string to_string(const Kernel& kernel, Position position) {
  const std::string file = position.file < kernel.files.size() ? kernel.files[position.file] : kernel.name;
  return fmt::format("{}:{}:{}", file, position.line, position.column);
}

std::string failure_message(const Kernel& kernel, const Op& op) {
  const Assert& claim = *op.as<Assert>();
  // With no folder, since the code may be cached or bundled and run far from here.
  const std::string place = os::file_name_of(to_string(kernel, op.position));
  return fmt::format("{}: {}: {}", place, claim.is_required ? kernel.name : "assertion failed", claim.message);
}

}  // namespace kiln::ir
