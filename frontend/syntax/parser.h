#pragma once

#include <vector>

#include "frontend/syntax/lexer.h"
#include "frontend/syntax/tree.h"

namespace kiln::syntax {

/// After a mistake it goes on from the next statement or declaration, so that one run reports them all.
/// `is_keyword` gets, for each token, whether it is a word that serves as one.
Module parse_module(const std::vector<Token>& tokens, Diagnostics& diagnostics,
                    std::vector<bool>* is_keyword = nullptr);

}  // namespace kiln::syntax
