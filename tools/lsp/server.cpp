// `kiln lsp`: keeps the editor's open files, checks each as it changes, and answers from what the checker found.

#include <kiln/version.h>

#include <algorithm>
#include <array>
#include <map>

#include "frontend/editor/document.h"
#include "frontend/editor/format.h"
#include "frontend/syntax/encoding.h"
#include "tools/commands/commands.h"
#include "tools/lsp/protocol.h"

namespace kiln::lsp {
namespace {

// JSON-RPC's and the protocol's own.
enum ErrorCode : std::int32_t {
  ParseError = -32700,
  MethodNotFound = -32601,
  InvalidParams = -32602,
  RequestFailed = -32803
};

constexpr int kWholeText = 1;
constexpr std::array kItemKinds = {6, 3, 21, 25, 14, 5};  // by `Completion::Kind`

struct OpenFile {
  std::string given;  // as the editor has it
  std::string text;   // as the lexer has it
  std::optional<editor::Document> document;
};

class Server {
 public:
  /// Gives whether the editor asked it to shut down first.
  bool run() {
    while (const std::optional<std::string> bytes = receive()) {
      const Json message = Json::parse(*bytes, nullptr, /*allow_exceptions=*/false);
      if (!message.is_object()) {
        refuse(nullptr, ParseError, "the message is not a JSON object");
      } else if (message.value("method", Json()) == "exit") {
        break;
      } else if (message.contains("method")) {
        serve(message);
      }
    }
    return is_shut_down_;
  }

 private:
  using Handler = Json (Server::*)(const Json&);

  static void refuse(const Json& id, ErrorCode code, const std::string& why) {
    send({{"id", id}, {"error", {{"code", code}, {"message", why}}}});
  }

  void serve(const Json& message) {
    const std::map<Json, Handler> handlers = {
        {"initialize", &Server::initialize},
        {"shutdown", &Server::shut_down},
        {"textDocument/didOpen", &Server::open},
        {"textDocument/didChange", &Server::change},
        {"textDocument/didSave", &Server::check_all},
        {"textDocument/didClose", &Server::close},
        {"textDocument/hover", &Server::hover},
        {"textDocument/definition", &Server::definition},
        {"textDocument/completion", &Server::complete},
        {"textDocument/formatting", &Server::format},
    };
    const auto handler = handlers.find(message["method"]);
    const bool wants_answer = message.contains("id");
    const auto fail = [&](ErrorCode code, const std::string& why) {
      if (wants_answer) refuse(message["id"], code, why);
    };
    try {
      if (handler == handlers.end()) return fail(MethodNotFound, "there is no such method");
      const Json result = (this->*handler->second)(message.value("params", Json::object()));
      if (wants_answer) send({{"id", message["id"]}, {"result", result}});
    } catch (const Json::exception& error) {
      fail(InvalidParams, error.what());
    } catch (const std::exception& error) {
      fail(RequestFailed, error.what());
    }
  }

  static std::string uri_in(const Json& parameters) { return parameters.at("textDocument").at("uri"); }

  Json initialize(const Json& /*parameters*/) {
    is_shut_down_ = false;
    const Json capabilities = {{"textDocumentSync", {{"openClose", true}, {"change", kWholeText}, {"save", true}}},
                               {"hoverProvider", true},
                               {"definitionProvider", true},
                               {"completionProvider", {{"triggerCharacters", {"."}}}},
                               {"documentFormattingProvider", true}};
    return {{"capabilities", capabilities}, {"serverInfo", {{"name", "kiln"}, {"version", KILN_VERSION}}}};
  }

  Json shut_down(const Json& /*parameters*/) {
    is_shut_down_ = true;
    return {};
  }

  Json open(const Json& parameters) { return check(uri_in(parameters), parameters.at("textDocument").at("text")); }

  Json change(const Json& parameters) {
    const Json& changes = parameters.at("contentChanges");
    return changes.empty() ? Json() : check(uri_in(parameters), changes.back().at("text"));
  }

  // Any of them may import the one that was saved.
  Json check_all(const Json& /*parameters*/) {
    for (const auto& [uri, file] : files_) check(uri, file.given);
    return {};
  }

  Json close(const Json& parameters) {
    files_.erase(uri_in(parameters));
    publish(uri_in(parameters), Json::array());
    return {};
  }

  static void publish(const std::string& uri, const Json& diagnostics) {
    send({{"method", "textDocument/publishDiagnostics"}, {"params", {{"uri", uri}, {"diagnostics", diagnostics}}}});
  }

  Json check(const std::string& uri, const std::string& given) {
    OpenFile& file = files_[uri] = {given};
    std::vector<Diagnostic> found;
    try {
      file.text = syntax::decode_source(file.given, uri);
      found = file.document.emplace(path_of(uri), file.text).diagnostics();
    } catch (const std::exception& error) {
      found = {{.range = {.begin = {1, 1}, .end = {1, 1}}, .message = error.what()}};
    }
    Json diagnostics = Json::array();
    for (const Diagnostic& one : found) {
      std::string message = one.message;
      for (const Diagnostic& note : one.notes)
        message += "\nline " + std::to_string(note.range.begin.line) + ": " + note.message;
      diagnostics.push_back({{"range", range_in(file.text, one.range)},
                             {"severity", static_cast<int>(one.severity) + 1},
                             {"source", "kiln"},
                             {"message", message}});
    }
    publish(uri, diagnostics);
    return {};
  }

  // Null where the file is not open, or could not be read at all.
  template <typename Question>
  Json ask(const Json& parameters, const Question& question) {
    const auto file = files_.find(uri_in(parameters));
    if (file == files_.end() || !file->second.document) return {};
    return question(file->second, point_in(file->second.text, parameters.at("position")));
  }

  Json hover(const Json& parameters) {
    return ask(parameters, [](const OpenFile& file, SourceRange::Point point) {
      const std::optional<std::string> text = file.document->hover(point);
      return text ? Json{{"contents", {{"kind", "markdown"}, {"value", *text}}}} : Json();
    });
  }

  Json definition(const Json& parameters) {
    return ask(parameters, [&](const OpenFile& file, SourceRange::Point point) {
      const std::optional<SourceRange> range = file.document->definition(point);
      if (!range) return Json();
      const bool is_own = range->file == path_of(uri_in(parameters));
      return Json{{"uri", is_own ? uri_in(parameters) : uri_of(range->file)},
                  {"range", range_in(is_own ? std::string_view(file.text) : "", *range)}};
    });
  }

  Json complete(const Json& parameters) {
    return ask(parameters, [](const OpenFile& file, SourceRange::Point point) {
      Json items = Json::array();
      for (const auto& [text, kind, detail] : file.document->completions(point))
        items.push_back({{"label", text}, {"kind", kItemKinds[static_cast<std::size_t>(kind)]}, {"detail", detail}});
      return items;
    });
  }

  Json format(const Json& parameters) {
    const auto file = files_.find(uri_in(parameters));
    if (file == files_.end()) return {};
    const std::string formatted = editor::format(file->second.given, path_of(file->first));
    if (formatted == file->second.given) return Json::array();
    const auto lines = static_cast<std::uint32_t>(std::ranges::count(file->second.text, '\n'));
    return Json::array({{{"range", range_in("", {.begin = {1, 1}, .end = {lines + 2, 1}})}, {"newText", formatted}}});
  }

  std::map<std::string, OpenFile> files_;  // by URI
  bool is_shut_down_ = false;
};

}  // namespace
}  // namespace kiln::lsp

namespace kiln::tools {

void serve_editor() {
  if (!lsp::Server().run()) throw Failed();
}

}  // namespace kiln::tools
