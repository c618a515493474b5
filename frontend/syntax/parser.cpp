#include "frontend/syntax/parser.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <unordered_set>
#include <utility>

#include "frontend/limits.h"
#include "frontend/syntax/habits.h"
#include "runtime/support/scoped.h"

namespace kiln::syntax {
namespace {

using Kind = Expression::Kind;

// The other keywords count only where a name could not stand, so a tensor may be called `out` or `kernel`.
constexpr std::array<std::string_view, 11> kReserved = {"let",    "var",   "if",     "else", "for",  "fn",
                                                        "return", "const", "import", "true", "false"};

constexpr int kComparison = 3;
constexpr int kTightest = 9;

// 0 for what is not a binary operator.
int precedence_of(std::string_view symbol) {
  constexpr std::array<std::pair<std::string_view, int>, 18> table = {{
      {"||", 1},
      {"&&", 2},
      {"==", 3},
      {"!=", 3},
      {"<", 3},
      {"<=", 3},
      {">", 3},
      {">=", 3},
      {"|", 4},
      {"^", 5},
      {"&", 6},
      {"<<", 7},
      {">>", 7},
      {"+", 8},
      {"-", 8},
      {"*", 9},
      {"/", 9},
      {"%", 9},
  }};
  for (const auto& [text, precedence] : table) {
    if (text == symbol) return precedence;
  }
  return 0;
}

bool is_assignment(const Token& token) {
  return token.kind == Token::Kind::Symbol && token.text.ends_with('=') && precedence_of(token.text) == 0;
}

// Gathers one mention of each name in a `fn`.
class Mentions {
 public:
  std::vector<Expression> names;

  explicit Mentions(const Definition& definition) {
    for (const Expression& fallback : definition.defaults) visit(fallback);
    visit(definition.body);
  }

 private:
  void visit(const Block& block) {
    for (const Statement& statement : block) {
      for (const Expression& target : statement.targets) visit(target);
      for (const Expression& value : statement.values) visit(value);
      visit(statement.body);
      visit(statement.otherwise);
    }
  }

  void visit(const Expression& expression) {
    if (expression.kind == Kind::Name && seen_.insert(expression.text).second) names.push_back(expression);
    for (const Expression& operand : expression.operands) visit(operand);
  }

  std::unordered_set<std::string_view> seen_;
};

// Unwinds to where parsing can go on. The mistake is recorded already.
struct Resume {};

class Parser {
 public:
  Parser(const std::vector<Token>& tokens, Diagnostics& diagnostics, std::vector<bool>* is_keyword)
      : tokens_(tokens), diagnostics_(diagnostics), is_keyword_(is_keyword) {}

  Module run() {
    while (peek().kind != Token::Kind::End) {
      const std::size_t start = next_;
      try {
        if (!accept(";")) declaration();
      } catch (const Resume&) {
        next_ = std::max(next_, start + 1);
        while (peek().kind != Token::Kind::End && !at_declaration()) ++next_;
      }
    }
    return std::move(module_);
  }

 private:
  // Tokens

  const Token& peek(std::size_t ahead = 0) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }
  const Token& take() { return tokens_[next_++]; }
  bool at(std::string_view text) const { return peek().text == text; }
  bool line_goes_on() const { return in_brackets_ || !peek().starts_line; }

  bool at_declaration() const {
    if (!peek().starts_line) return false;
    if (at("fn")) return peek().position.column == 1;  // One that is indented stands in a block.
    return at("const") || at("import") || (at("kernel") && peek(1).kind == Token::Kind::Word);
  }

  bool accept(std::string_view text) {
    if (!at(text)) return false;
    if (is_keyword_ != nullptr) (*is_keyword_)[next_] = peek().kind == Token::Kind::Word;
    ++next_;
    return true;
  }

  [[noreturn]] void error(Position position, std::string_view message) {
    diagnostics_.add(position, message);
    throw Resume{};
  }

  [[noreturn]] void expected(std::string_view what) {
    const std::string found = peek().kind == Token::Kind::End ? "the end of the file" : quoted(peek().text);
    const std::string_view previous = next_ > 0 ? tokens_[next_ - 1].text : "";
    std::string hint = at("=") ? advice(Habit::Label, previous) : advice(Habit::Keyword, peek().text);
    if (previous == "not" || previous == "lambda") hint = advice(Habit::Keyword, previous);
    if (previous == "*" && at("*")) hint = "; a power is `pow(x, y)`";
    if (at(":") && what == "`{`") hint = "; a block stands between braces";
    error(peek().position, fmt::format("expected {}, but found {}{}", what, found, hint));
  }

  void expect(std::string_view text) {
    if (!accept(text)) expected(quoted(text));
  }

  void check_nesting() {
    if (nesting_ <= limits::kNesting) return;
    diagnostics_.stop(peek().position, fmt::format("this is nested more than {} deep", limits::kNesting));
  }

  // Items between commas, after an opening bracket and up to `closer`.
  template <typename Item>
  void list(std::string_view closer, const Item& item) {
    const Scoped inside(in_brackets_, true);
    const Scoped angled(in_angles_, closer == ">");
    const Token& opener = tokens_[next_ - 1];
    while (!accept(closer)) {
      item();
      if (at(closer) || accept(",")) continue;
      if (peek().starts_line)
        error(opener.position, fmt::format("this `{}` is not closed, or a `,` is missing", opener.text));
      expected(fmt::format("`,` or `{}`", closer));
    }
  }

  // Expressions

  Expression leaf(Kind kind) {
    const Token& token = take();
    return {.kind = kind, .position = token.position, .text = token.text, .bits = token.bits};
  }

  // Makes `node` the first operand of a new node, which takes its place.
  static void wrap(Expression& node, Kind kind) {
    Expression outer{.kind = kind, .position = node.position, .text = node.text};
    outer.operands.push_back(std::move(node));
    node = std::move(outer);
  }

  // Extends the node's text over what has been read.
  void finish(Expression& node) const {
    const std::string_view last = tokens_[next_ - 1].text;
    node.text = {std::to_address(node.text.begin()), last.data() + last.size()};
    // The text may begin with a bracket, before the token at the node's position.
    const auto place = [](const Token& token) { return std::pair(token.position.line, token.position.column); };
    const Token& first =
        *std::ranges::lower_bound(tokens_, std::pair(node.position.line, node.position.column), {}, place);
    node.position.bytes = static_cast<std::uint32_t>(last.data() + last.size() - first.text.data());
  }

  Expression name(std::string_view what = "a name") {
    if (peek().kind != Token::Kind::Word || std::ranges::count(kReserved, peek().text) != 0) expected(what);
    return leaf(Kind::Name);
  }

  template <typename Item>
  Expression parenthesized(const Item& item) {
    Expression tuple = leaf(Kind::Tuple);
    list(")", [&] { tuple.operands.push_back(item()); });
    finish(tuple);
    if (tuple.operands.size() != 1 || tokens_[next_ - 2].text == "," || !tuple.operands[0].label.empty()) return tuple;
    Expression inner = std::move(tuple.operands[0]);
    // The text of a name or a string is its meaning, so only that of a compound takes in the brackets.
    if (!inner.operands.empty()) inner.text = tuple.text;
    return inner;
  }

  Expression pattern() {
    const Scoped deeper(nesting_, nesting_ + 1);
    check_nesting();
    return at("(") ? parenthesized([&] { return pattern(); }) : name();
  }

  Expression tile_literal() {
    Expression node = leaf(Kind::List);
    list("]", [&] { node.operands.push_back(expression()); });
    finish(node);
    return node;
  }

  // After `fn` and its name, which for one that is written in place is the `fn` itself.
  Expression inner_function(const Expression& name) {
    const Scoped deeper(nesting_, nesting_ + 1);
    Expression node{.kind = Kind::Function, .position = name.position, .text = name.text};
    node.definition = std::make_shared<Definition>(function(name));
    node.operands = Mentions(*node.definition).names;
    finish(node);
    return node;
  }

  Expression primary() {
    if (peek().kind == Token::Kind::Integer) return leaf(Kind::Integer);
    if (peek().kind == Token::Kind::Real) return leaf(Kind::Real);
    if (peek().kind == Token::Kind::String) return leaf(Kind::String);
    if (at("(")) return parenthesized([&] { return argument(); });
    if (at("[")) return tile_literal();
    if (at("fn") && peek(1).text == "(") return inner_function(leaf(Kind::Name));
    if (at("if")) error(peek().position, "`if` is a statement; `where(condition, a, b)` chooses between values");
    if (!at("true") && !at("false")) return name("an expression");
    Expression truth = leaf(Kind::Bool);
    truth.bits = truth.text == "true" ? 1 : 0;
    return truth;
  }

  Expression argument() {
    if (peek().kind != Token::Kind::Word || peek(1).text != "=") return expression();
    const std::string_view label = take().text;
    ++next_;
    Expression value = expression();
    value.label = label;
    return value;
  }

  Expression index() {
    Expression item = at(":") ? leaf(Kind::Whole) : expression();
    if (at(":") || (item.kind == Kind::Whole && !at(",") && !at("]"))) {
      error(item.position, "`:` stands alone, for a whole axis; a part of one is `lo..hi`, or `step(lo..hi, 2)`");
    }
    return item;
  }

  Expression postfix(std::string_view start) {
    Expression node = primary();
    const Scoped restore(nesting_, nesting_);
    for (; line_goes_on(); ++nesting_) {
      check_nesting();
      if (accept("(")) {
        wrap(node, Kind::Call);
        list(")", [&] { node.operands.push_back(argument()); });
      } else if (accept("[")) {
        wrap(node, Kind::Subscript);
        list("]", [&] { node.operands.push_back(index()); });
      } else if (accept(".")) {
        wrap(node, Kind::Member);
        node.operands.push_back(name());
      } else if (at("else")) {
        if (node.kind != Kind::Subscript) error(peek().position, "`else` goes straight after a load: `x[i] else 0`");
        accept("else");
        wrap(node, Kind::Else);
        node.operands.push_back(unary());
      } else {
        break;
      }
      node.text = start;
      finish(node);
    }
    return node;
  }

  Expression unary() {
    const Scoped deeper(nesting_, nesting_ + 1);
    check_nesting();
    if (!at("-") && !at("!") && !at("~")) return postfix(peek().text);
    Expression node = leaf(Kind::Unary);
    node.operators.push_back({node.text, node.position});
    node.operands.push_back(unary());
    finish(node);
    return node;
  }

  // Operators of precedence `least` and above.
  Expression binary(int least) {
    const std::string_view start = peek().text;
    Expression node = unary();
    int previous = kTightest + 1;
    while (line_goes_on() && precedence_of(peek().text) >= least && !(in_angles_ && at(">"))) {
      const Token& op = take();
      const int precedence = precedence_of(op.text);
      if (precedence == kComparison && previous == kComparison) {
        error(op.position, "comparisons do not chain; join them with `&&`");
      }
      if (precedence != previous) wrap(node, Kind::Chain);
      previous = precedence;
      const Scoped deeper(nesting_, nesting_ + 1);
      node.operators.push_back({op.text, op.position});
      node.operands.push_back(binary(precedence + 1));
      node.text = start;
      finish(node);
    }
    return node;
  }

  Expression expression() {
    const std::string_view start = peek().text;
    Expression node = binary(1);
    if (line_goes_on() && accept("..")) {
      wrap(node, Kind::Range);
      node.operands.push_back(binary(1));
      node.text = start;
      finish(node);
    }
    return node;
  }

  // Statements

  // A word that starts a statement is a keyword unless it is being assigned or indexed.
  bool accept_keyword(std::string_view word) { return peek(1).text != "[" && !is_assignment(peek(1)) && accept(word); }

  bool ends_statement(std::size_t ahead) const {
    return peek(ahead).starts_line || peek(ahead).text == "}" || peek(ahead).text == ";";
  }

  // A `fn` may be called `while`, and then nothing follows its arguments.
  bool accept_while() {
    if (!at("while") || peek(1).text == ".") return false;
    std::size_t ahead = 1;
    for (int depth = 0; (depth > 0 || (ahead == 1 && peek(1).text == "(")) && peek(ahead).kind != Token::Kind::End;
         ++ahead)
      depth += peek(ahead).text == "(" ? 1 : peek(ahead).text == ")" ? -1 : 0;
    return (ahead == 1 || !ends_statement(ahead) || peek(ahead).text == "{") && accept_keyword("while");
  }

  void end_statement() {
    if (!peek().starts_line && !at("}") && !accept(";")) expected("the end of the statement");
  }

  void binding(Statement& statement) {
    statement.targets.push_back(pattern());
    if (at(":")) error(peek().position, "a variable takes the type of its value; convert that, as in `f32(0)`");
    expect("=");
    statement.values.push_back(expression());
  }

  void loop(Statement& statement) {
    do {
      statement.targets.push_back(name());
      expect("in");
      statement.values.push_back(expression());
    } while (statement.kind == Statement::Kind::Parallel && accept(","));
    if (at(",")) error(peek().position, "a `for` has one index; nest the loops");
    statement.body = block();
  }

  void conditional(Statement& statement) {
    statement.values.push_back(expression());
    statement.body = block();
    if (!accept("else")) return;
    const Scoped deeper(nesting_, nesting_ + 1);
    if (at("if")) {
      statement.otherwise.push_back(this->statement());
    } else {
      statement.otherwise = block();
    }
  }

  void claim(Statement& statement) {
    statement.values.push_back(expression());
    if (!accept(",")) return;
    if (peek().kind != Token::Kind::String) expected("a message in quotes");
    statement.values.push_back(leaf(Kind::String));
  }

  void scratch(Statement& statement) {
    statement.targets.push_back(name());
    expect(":");
    statement.values.push_back(name("a type"));
    expect("[");
    list("]", [&] { statement.values.push_back(expression()); });
  }

  void assignment_or_call(Statement& statement) {
    Expression first = expression();
    if (line_goes_on() && is_assignment(peek())) {
      const Token& op = take();
      statement.kind = Statement::Kind::Assign;
      statement.op = {op.text.substr(0, op.text.size() - 1), op.position};
      statement.targets.push_back(std::move(first));
      statement.values.push_back(expression());
    } else if (first.kind == Kind::Call) {
      statement.kind = Statement::Kind::Call;
      statement.values.push_back(std::move(first));
    } else if (first.kind == Kind::Name && line_goes_on() && !at("}") && !at(";")) {
      const std::string hint =
          advice(Habit::Keyword, first.text,
                 {"let", "var", "for", "while", "parallel", "unroll", "return", "require", "assert", "scratch"});
      error(first.position, fmt::format("no statement starts with {}{}", quoted(first.text), hint));
    } else {
      error(first.position, "the value of this expression is not used" + advice(Habit::Keyword, first.text));
    }
  }

  Statement statement() {
    using enum Statement::Kind;
    Statement statement{.position = peek().position};
    const auto starts = [&](bool found, Statement::Kind kind) {
      if (found) statement.kind = kind;
      return found;
    };
    if (precedence_of(peek().text) != 0) {
      error(peek().position,
            "a statement cannot start with an operator; to go on from the line above, end that with it");
    }
    if (starts(accept("let"), Let) || starts(accept("var"), Var)) {
      binding(statement);
    } else if (starts(accept("fn"), Let)) {
      statement.targets.push_back(name());
      statement.values.push_back(inner_function(statement.targets[0]));
    } else if (starts(accept("if"), If)) {
      conditional(statement);
    } else if (starts(accept("for"), For) || starts(accept_keyword("parallel"), Parallel)) {
      loop(statement);
    } else if (starts(accept_keyword("unroll"), Unroll)) {
      expect("for");
      loop(statement);
    } else if (starts(accept_while(), While)) {
      statement.values.push_back(expression());
      statement.body = block();
    } else if (starts(ends_statement(1) && accept("break"), Break) ||
               starts(ends_statement(1) && accept("continue"), Continue)) {
      return statement;
    } else if (starts(accept("return"), Return)) {
      if (!at("}") && !at(";")) statement.values.push_back(expression());
    } else if (starts(accept_keyword("require"), Require) || starts(accept_keyword("assert"), Assert)) {
      claim(statement);
    } else if (starts(accept_keyword("scratch"), Scratch)) {
      scratch(statement);
    } else {
      assignment_or_call(statement);
    }
    return statement;
  }

  // Goes to the next line that is not part of the statement which began at `start`.
  void skip_statement(std::size_t start) {
    next_ = start;
    int braces = 0;
    do {
      braces += at("{") ? 1 : at("}") ? -1 : 0;
      ++next_;
      const bool is_new = peek().starts_line && peek().position.column <= tokens_[start].position.column;
      if (braces == 0 && (at("}") || (is_new && !at("else") && !at(")") && !at("{")))) return;
    } while (peek().kind != Token::Kind::End && !at_declaration());
    throw Resume{};
  }

  Block block() {
    const Scoped deeper(nesting_, nesting_ + 1);
    check_nesting();
    const Position opener = peek().position;
    expect("{");
    const Scoped outside(in_brackets_, false);  // A `fn` may be an argument.
    const Scoped not_angled(in_angles_, false);
    Block statements;
    while (!accept("}")) {
      if (accept(";")) continue;
      if (at("const")) error(peek().position, "a `const` stands at the top of a file; in a block, use `let`");
      if (peek().kind == Token::Kind::End || (at_declaration() && !at("fn"))) error(opener, "this `{` is not closed");
      const std::size_t start = next_;
      try {
        statements.push_back(statement());
        if (tokens_[next_ - 1].text != "}") end_statement();
      } catch (const Resume&) {
        if (peek().kind == Token::Kind::End || at_declaration()) throw;
        skip_statement(start);
      }
    }
    return statements;
  }

  // Declarations

  Block returned_value() {
    Block body(1);
    body[0] = {.kind = Statement::Kind::Return, .position = peek().position};
    body[0].values.push_back(expression());
    return body;
  }

  Definition function(const Expression& name) {
    Definition definition{.name = name};
    expect("(");
    list(")", [&] {
      if (std::ssize(definition.parameters) == limits::kTupleItems) {
        error(peek().position, fmt::format("a `fn` has at most {} parameters", limits::kTupleItems));
      }
      definition.parameters.push_back(pattern());
      if (at(":")) error(peek().position, "a `fn` is generic, so its parameters have no types");
      if (accept("=")) {
        definition.defaults.push_back(expression());
      } else if (!definition.defaults.empty()) {
        error(definition.parameters.back().position, "the parameters that have defaults come last");
      }
    });
    if (!at("=") && !at("{")) expected("`=` or `{`");
    definition.body = accept("=") ? returned_value() : block();
    return definition;
  }

  ConstantDeclaration constant_parameter() {
    ConstantDeclaration constant{.name = name()};
    if (!accept("=")) return constant;
    constant.has_candidates = accept("[");
    if (constant.has_candidates) {
      list("]", [&] { constant.values.push_back(expression()); });
      if (constant.values.empty()) error(constant.name.position, "a list of candidates cannot be empty");
    } else {
      constant.values.push_back(binary(kComparison + 1));  // a comparison would take the closing `>`
    }
    return constant;
  }

  void compile_time_parameter(KernelDeclaration& kernel) {
    const bool is_function = accept("fn");
    ConstantDeclaration declared = constant_parameter();
    const std::string_view last = tokens_[next_ - 1].text;
    declared.text = {std::to_address(declared.name.text.begin()), last.data() + last.size()};
    if (is_function && (declared.values.empty() || declared.has_candidates))
      error(declared.name.position, "a `fn` parameter has one default, as in `fn act = silu`");
    (is_function ? kernel.functions : kernel.constants).push_back(std::move(declared));
  }

  ParameterDeclaration parameter() {
    ParameterDeclaration parameter;
    if (peek(1).text != ":")
      parameter.access = accept("out") ? Access::Out : accept("inout") ? Access::InOut : Access::In;
    parameter.name = name("a parameter's name");
    expect(":");
    parameter.type = name("a type");
    parameter.is_tensor = accept("[");
    if (parameter.is_tensor) list("]", [&] { parameter.extents.push_back(expression()); });
    parameter.optional = accept("?");
    if (accept("=")) parameter.fallback = expression();
    return parameter;
  }

  // Where a kernel's parameters would be: an `=`, or a list that has no shapes and then one.
  bool at_derivation() const {
    const auto is_listed = [](const Token& token) {
      return token.kind == Token::Kind::Word || token.text == "," || token.text == ":" || token.text == "?";
    };
    std::size_t ahead = 1;
    while (is_listed(peek(ahead))) ++ahead;
    return at("=") || (at("(") && peek(ahead).text == ")" && peek(ahead + 1).text == "=");
  }

  ParameterDeclaration listed_parameter() {
    ParameterDeclaration parameter{.name = name("a parameter's name")};
    if (accept(":")) parameter.type = name("a type");
    parameter.optional = accept("?");
    return parameter;
  }

  KernelDeclaration derivation(KernelDeclaration kernel) {
    if (!kernel.functions.empty()) error(kernel.functions[0].name.position, "a gradient has its kernel's functions");
    if (accept("(")) list(")", [&] { kernel.listed.push_back(listed_parameter()); });
    expect("=");
    const bool is_taped = at("taped") && kernel.listed.empty() && kernel.constants.empty();
    if (!is_taped && !at("gradient")) expected("`gradient`");
    take();  // as a name, so that it is laid out like a call
    expect("(");
    (is_taped ? kernel.tape_of : kernel.gradient_of) = name("a kernel's name");
    expect(")");
    end_statement();
    return kernel;
  }

  KernelDeclaration kernel() {
    KernelDeclaration kernel{.name = name()};
    if (accept("<")) list(">", [&] { compile_time_parameter(kernel); });
    if (at_derivation()) return derivation(std::move(kernel));
    expect("(");
    list(")", [&] { kernel.parameters.push_back(parameter()); });
    kernel.body = block();
    return kernel;
  }

  void declaration() {
    if (accept("kernel")) {
      module_.kernels.push_back(kernel());
    } else if (accept("fn")) {
      module_.definitions.push_back(function(name()));
      if (tokens_[next_ - 1].text != "}") end_statement();
    } else if (accept("const")) {
      Definition definition{.is_const = true, .name = name()};
      expect("=");
      definition.body = returned_value();
      end_statement();
      module_.definitions.push_back(std::move(definition));
    } else if (accept("import")) {
      if (peek().kind != Token::Kind::String) expected("a file's name in quotes");
      module_.imports.push_back(leaf(Kind::String));
      end_statement();
    } else {
      expected("`kernel`, `fn`, `const` or `import`");
    }
  }

  const std::vector<Token>& tokens_;
  Diagnostics& diagnostics_;
  std::vector<bool>* is_keyword_;
  Module module_;
  std::size_t next_ = 0;
  int nesting_ = 0;
  bool in_brackets_ = false;
  bool in_angles_ = false;  // where `>` ends a list
};

}  // namespace

Module parse_module(const std::vector<Token>& tokens, Diagnostics& diagnostics, std::vector<bool>* is_keyword) {
  return Parser(tokens, diagnostics, is_keyword).run();
}

}  // namespace kiln::syntax
