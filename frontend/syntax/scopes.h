#pragma once

// Lexical scoping, with nothing worked out: which declaration each mention of a name means.

#include <functional>
#include <vector>

#include "frontend/syntax/tree.h"

namespace kiln::syntax {

struct Mention {
  const Expression& name;
  /// A parameter, a size or a name of a block, which may be `name` itself. Null for any other.
  const Expression* local;
  const std::vector<const Expression*>& locals;  ///< all that are in scope
};

using MentionVisitor = std::function<void(const Mention&)>;

void for_each_mention(const Definition& definition, const MentionVisitor& visit);
void for_each_mention(const Sources& sources, const KernelDeclaration& kernel, const MentionVisitor& visit);

}  // namespace kiln::syntax
