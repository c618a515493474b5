#pragma once

// A program makes the same few calls over and over, on tensors that differ only in where they are. Checking such a call
// afresh would be half of a warm launch.

#include "runtime/launch/binding.h"
#include "runtime/launch/variant_source.h"

namespace kiln {

/// All of a call that checking it looks at, as words, apart from where its tensors lie.
class CallForm {
 public:
  static constexpr std::size_t kCapacity = 192;

  /// `kernel` tells the kernel from every other in the process.
  CallForm(Bits kernel, std::span<const Argument> arguments, const LaunchOptions& options);

  /// Empty if they would be too many.
  std::span<const Bits> words() const { return {words_.data(), size_}; }
  std::size_t hash() const { return hash_; }

 private:
  std::array<Bits, kCapacity> words_;
  std::size_t size_ = 0;
  std::size_t hash_ = 0;
};

/// The calls that one thread has made lately.
class RecentCalls {
 public:
  /// Fills in `call` and gives its code, if a call of this form is known and no output comes near another tensor.
  const Runnable* lookup(const CallForm& form, std::span<const Argument> arguments, Call& call);
  void remember(const CallForm& form, const Signature& signature, const CheckedCall& checked, const Runnable& code);

 private:
  static constexpr std::size_t kEntries = 32;
  static constexpr std::size_t kMostParameters = 32;

  struct Tensor {
    std::uint16_t parameter;
    std::uint16_t position;
    bool is_written;
    Bits bytes_below;  // its address
    Bits bytes_above;
  };
  struct Entry {
    const Runnable* code = nullptr;
    std::size_t word_count = 0;
    std::size_t tensor_count = 0;
    std::size_t parameter_count = 0;
    std::size_t size_count = 0;
    KnownValues known;
    std::array<Bits, CallForm::kCapacity> words;
    std::array<Tensor, kMostParameters> tensors;
    std::array<std::int64_t, kMostParameters> sizes;
    std::array<BoundArgument, kMostParameters> arguments;
  };

  std::array<Entry, kEntries> entries_;
};

}  // namespace kiln
