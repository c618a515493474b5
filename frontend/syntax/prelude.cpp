#include "frontend/syntax/prelude.h"

#include "frontend/syntax/parser.h"
#include "runtime/support/immortal.h"

namespace kiln::syntax {

const std::unordered_map<std::string_view, const Definition*>& prelude() {
  static constexpr auto parse = [] {
    Sources sources{.files = {{"prelude", std::string(prelude_files()[0].text)}}, .imported_at = {std::nullopt}};
    Diagnostics diagnostics(sources);
    std::vector<Token> tokens = tokenize(sources.files[0].text, 0, diagnostics);
    for (Token& token : tokens) token.position.file = kPreludeFile;
    sources.modules.push_back(parse_module(tokens, diagnostics));
    sources.defined.emplace_back();
    for (const Definition& definition : sources.modules[0].definitions)
      sources.defined[0].emplace(definition.name.text, &definition);
    return sources;
  };
  return immortal(parse).defined[0];
}

}  // namespace kiln::syntax
