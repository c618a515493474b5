#pragma once

// One LLVM module under construction, with structured control flow. With vec.h it is all of LLVM that the rest of the
// back end sees.

#include <cstddef>
#include <string>
#include <string_view>

#include "compiler/cpu/llvm/vec.h"
#include "compiler/cpu/machine.h"

struct LLVMOpaqueBasicBlock;
struct LLVMOpaqueBuilder;
struct LLVMOpaqueContext;
struct LLVMOpaqueModule;
struct LLVMOpaqueType;

namespace kiln::cpu {

/// The parameters of an `Entry`.
struct EntryParameters {
  Vec arguments;
  Vec task;
  Vec memory;
  Vec services;
};

class Builder {
 public:
  explicit Builder(Machine machine);
  ~Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  const Machine& machine() const { return machine_; }

  /// Adds a function of type `Entry`, whose code `body` emits.
  void define_entry(const std::string& name, const std::function<void(const EntryParameters&)>& body);
  /// Emits `make` at the start of the current function, so that its result can be used anywhere.
  Vec at_start(const std::function<Vec()>& make);
  /// Memory on the stack, for as long as the function runs.
  Vec stack_slot(int bytes);

  Vec constant(DType type, Bits bits);
  Vec constant_lanes(DType type, int lanes, const std::function<Bits(int)>& bits);
  Vec integer(std::int64_t value) { return constant(DType::I64, static_cast<Bits>(value)); }
  Vec truth(bool value) { return constant(DType::Bool, value); }
  /// The address of a copy of `bytes` in the image.
  Vec text(std::string_view bytes);
  Vec to_address(const Vec& bits);

  /// Calls the member of `Services` that lies at `member`.
  void call_service(std::size_t member, const Vecs& arguments);
  /// Orders streaming stores before whatever follows.
  void finish_streaming();

  /// Runs `body` for each index below `count`. It takes the carried values and gives their next ones.
  /// With `goes_on`, it also ends after a trip that makes the carried `bool` at that position false.
  Vecs loop(const Vec& count, Vecs carried, const std::function<Vecs(const Vec& index, const Vecs&)>& body,
            std::optional<std::size_t> goes_on = {});
  void loop(const Vec& count, const std::function<void(const Vec& index)>& body);
  /// Runs `body` until it gives true.
  void repeat_until(const std::function<Vec()>& body);

  enum class Odds : std::uint8_t { Even, Likely, Rare };
  Vecs branch(const Vec& condition, const std::function<Vecs()>& then, const std::function<Vecs()>& otherwise,
              Odds odds = Odds::Even);
  void either(const Vec& condition, const std::function<void()>& then, const std::function<void()>& otherwise,
              Odds odds = Odds::Even);
  void when(const Vec& condition, const std::function<void()>& then, Odds odds = Odds::Even);

  // For the files of this folder.
  LLVMOpaqueContext* context() const { return context_; }
  LLVMOpaqueModule* module() const { return module_; }
  LLVMOpaqueBuilder* cursor() const { return cursor_; }
  LLVMOpaqueType* type_of(DType type, int lanes = 1) const;
  LLVMOpaqueType* address_type() const;
  LLVMOpaqueValue* call_intrinsic(const char* name, std::vector<LLVMOpaqueType*> overloads,
                                  std::vector<LLVMOpaqueValue*> operands);

 private:
  LLVMOpaqueBasicBlock* new_block(const char* name);
  void continue_in(LLVMOpaqueBasicBlock* block);
  Vecs merge(const Vecs& a, LLVMOpaqueBasicBlock* from_a, const Vecs& b, LLVMOpaqueBasicBlock* from_b);
  unsigned calling_convention() const;

  Machine machine_;
  LLVMOpaqueContext* context_;
  LLVMOpaqueModule* module_;
  LLVMOpaqueBuilder* cursor_;
  LLVMOpaqueValue* function_ = nullptr;
  Vec services_;
};

}  // namespace kiln::cpu
