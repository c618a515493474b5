#include "runtime/launch/recent_calls.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "runtime/launch/view_ops.h"
#include "runtime/support/hash_words.h"
#include "runtime/support/overloaded.h"

namespace kiln {
namespace {

constexpr std::size_t kMostWordsOfAValue = 2 + 2 * Dims::kCapacity;

Bits address_of(const View& tensor) { return reinterpret_cast<std::uintptr_t>(tensor.data); }

Bits* write_tensor(const View& tensor, Bits* next) {
  const Bits address = address_of(tensor);
  *next++ = static_cast<Bits>(static_cast<std::uint32_t>(tensor.device.index)) << 32 |
            static_cast<Bits>(tensor.device.kind) << 24 | static_cast<Bits>(tensor.type) << 16 |
            static_cast<Bits>(tensor.extents.size()) << 12 | static_cast<Bits>(tensor.strides.size()) << 8 |
            Bits{tensor.writable} << 5 | Bits{is_memory(address)} << 4 | address % 16;
  for (const std::int64_t extent : tensor.extents) *next++ = static_cast<Bits>(extent);
  for (const std::int64_t stride : tensor.strides) *next++ = static_cast<Bits>(stride);
  return next;
}

}  // namespace

CallForm::CallForm(Bits kernel, std::span<const Argument> arguments, const LaunchOptions& options) {
  Bits* next = words_.data();
  *next++ = kernel;
  *next++ = static_cast<Bits>(options.threads) << 3 | Bits{options.batch_invariant} << 2 | Bits{options.tf32} << 1 |
            Bits{options.debug};
  for (const Argument& argument : arguments) {
    const std::size_t name_words = (argument.name.size() + sizeof(Bits) - 1) / sizeof(Bits);
    if (name_words + kMostWordsOfAValue > kCapacity - (next - words_.data())) return;
    *next++ = argument.name.size() << 8 | argument.value.index();
    if (name_words != 0) {
      next[name_words - 1] = 0;
      std::memcpy(next, argument.name.data(), argument.name.size());
      next += name_words;
    }
    if (const View* tensor = std::get_if<View>(&argument.value)) {
      next = write_tensor(*tensor, next);
      continue;
    }
    *next++ = std::visit(Overloaded{[](double real) { return std::bit_cast<Bits>(real); },
                                    []<typename T>(const T& other) {
                                      if constexpr (std::is_scalar_v<T>) return static_cast<Bits>(other);
                                      return Bits{0};
                                    }},
                         argument.value);
  }
  size_ = next - words_.data();
  hash_ = hash_words(words());
}

const Runnable* RecentCalls::lookup(const CallForm& form, std::span<const Argument> arguments, Call& call) {
  Entry& entry = entries_[form.hash() % kEntries];
  if (!std::ranges::equal(form.words(), std::span(entry.words).first(entry.word_count))) return nullptr;
  std::copy_n(entry.arguments.begin(), entry.parameter_count, call.arguments.begin());
  std::copy_n(entry.sizes.begin(), entry.size_count, call.sizes.begin());

  const auto tensors = std::span(entry.tensors).first(entry.tensor_count);
  for (const Tensor& tensor : tensors)
    call.arguments[tensor.parameter].value = address_of(*std::get_if<View>(&arguments[tensor.position].value));
  const auto starts_after = [&](const Tensor& a, const Tensor& b) {
    return call.arguments[a.parameter].value - a.bytes_below >= call.arguments[b.parameter].value + b.bytes_above;
  };
  for (const Tensor& output : tensors) {
    if (!output.is_written) continue;
    for (const Tensor& other : tensors) {
      if (&other != &output && !starts_after(output, other) && !starts_after(other, output)) return nullptr;
    }
  }
  call.known = &entry.known;
  return entry.code;
}

void RecentCalls::remember(const CallForm& form, const Signature& signature, const CheckedCall& checked,
                           const Runnable& code) {
  const auto is_alias = [](const TensorFacts& facts) { return facts.same_as >= 0; };
  const std::size_t parameters = signature.parameters.size();
  if (form.words().empty() || std::max(parameters, signature.sizes.size()) > kMostParameters ||
      checked.overlapped.any() || std::ranges::any_of(checked.tensors, is_alias)) {
    return;
  }
  Entry& entry = entries_[form.hash() % kEntries];
  entry.code = &code;
  entry.known.count = 0;
  entry.word_count = form.words().size();
  entry.parameter_count = parameters;
  entry.size_count = signature.sizes.size();
  std::ranges::copy(form.words(), entry.words.begin());
  std::copy_n(checked.call.arguments.begin(), parameters, entry.arguments.begin());
  std::copy_n(checked.call.sizes.begin(), entry.size_count, entry.sizes.begin());
  entry.tensor_count = 0;
  for (std::size_t i = 0; i < parameters; ++i) {
    if (!signature.parameters[i].is_tensor || !checked.tensors.begin()[i].present) continue;
    const Bits address = checked.call.arguments[i].value;
    entry.tensors[entry.tensor_count++] = {static_cast<std::uint16_t>(i),
                                           static_cast<std::uint16_t>(checked.positions[i]),
                                           signature.parameters[i].access != Access::In,
                                           address - checked.placed[i].low, checked.placed[i].high - address};
  }
}

}  // namespace kiln
