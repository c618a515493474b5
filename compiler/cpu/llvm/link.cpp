// LLVM's own linkers place code at a known address, and add stubs and tables that hold such addresses. This one takes
// only relocations that are relative, which is what shows that the result can be put anywhere.

#include <llvm/BinaryFormat/ELF.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "compiler/cpu/llvm/codegen.h"
#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

namespace elf = llvm::ELF;

class Linker {
 public:
  explicit Linker(std::string_view object) : object_(object), header_(table<elf::Elf64_Ehdr>(0, 1)[0]) {
    sections_ = table<elf::Elf64_Shdr>(header_.e_shoff, header_.e_shnum);
    for (const elf::Elf64_Shdr& section : sections_) {
      places_.push_back(place(section));
      if (section.sh_type != elf::SHT_SYMTAB) continue;
      symbols_ = contents<elf::Elf64_Sym>(section);
      names_ = object_.data() + sections_[section.sh_link].sh_offset;
    }
    for (const elf::Elf64_Shdr& section : sections_) {
      if (section.sh_type != elf::SHT_RELA || !places_[section.sh_info]) continue;
      for (const elf::Elf64_Rela& entry : contents<elf::Elf64_Rela>(section))
        relocate(*places_[section.sh_info], entry);
    }
  }

  const std::string& code() const { return code_; }

  std::int64_t address_of(const std::string& name) const {
    for (const elf::Elf64_Sym& symbol : symbols_) {
      if (name == names_ + symbol.st_name) return address_of(symbol);
    }
    bug("the CPU code has no function {}", name);
  }

 private:
  template <typename Entry>
  std::vector<Entry> table(std::size_t offset, std::size_t count) const {
    ensure(offset + count * sizeof(Entry) <= object_.size(), "an object file holds its tables");
    std::vector<Entry> entries(count);
    std::memcpy(entries.data(), object_.data() + offset, count * sizeof(Entry));
    return entries;
  }

  template <typename Entry>
  std::vector<Entry> contents(const elf::Elf64_Shdr& section) const {
    return table<Entry>(section.sh_offset, section.sh_size / sizeof(Entry));
  }

  std::optional<std::int64_t> place(const elf::Elf64_Shdr& section) {
    if (section.sh_type != elf::SHT_PROGBITS || (section.sh_flags & elf::SHF_ALLOC) == 0) return std::nullopt;
    ensure((section.sh_flags & elf::SHF_WRITE) == 0, "CPU code has no variables");
    const std::size_t alignment = std::max<std::size_t>(section.sh_addralign, 1);
    code_.resize((code_.size() + alignment - 1) / alignment * alignment);
    const std::int64_t start = std::ssize(code_);
    code_ += object_.substr(section.sh_offset, section.sh_size);
    return start;
  }

  std::int64_t address_of(const elf::Elf64_Sym& symbol) const {
    if (symbol.st_shndx >= places_.size() || !places_[symbol.st_shndx]) {
      bug("the CPU code needs `{}` from outside", names_ + symbol.st_name);
    }
    return *places_[symbol.st_shndx] + static_cast<std::int64_t>(symbol.st_value);
  }

  void set_field(std::int64_t at, int first_bit, int bits, std::int64_t value) {
    std::uint32_t word = 0;
    std::memcpy(&word, &code_[at], sizeof word);
    const auto mask = static_cast<std::uint32_t>(((std::uint64_t{1} << bits) - 1) << first_bit);
    word = (word & ~mask) | (static_cast<std::uint32_t>(value) << first_bit & mask);
    std::memcpy(&code_[at], &word, sizeof word);
  }

  void relocate(std::int64_t section, const elf::Elf64_Rela& entry) {
    const std::int64_t at = section + static_cast<std::int64_t>(entry.r_offset);
    const std::int64_t target = address_of(symbols_[entry.getSymbol()]) + entry.r_addend;
    if (header_.e_machine == elf::EM_AARCH64) return relocate_aarch64(entry.getType(), at, target);
    if (entry.getType() != elf::R_X86_64_PC32) bug("cannot link the x86-64 relocation {}", entry.getType());
    set_field(at, 0, 32, target - at);
  }

  void relocate_aarch64(std::uint32_t type, std::int64_t at, std::int64_t target) {
    const auto set_page_offset = [&](int scale) { set_field(at, 10, 12, (target & 0xFFF) >> scale); };
    switch (type) {
      case elf::R_AARCH64_ADR_PREL_PG_HI21: {
        const std::int64_t pages = (target >> 12) - (at >> 12);
        set_field(at, 29, 2, pages);
        return set_field(at, 5, 19, pages >> 2);
      }
      case elf::R_AARCH64_ADD_ABS_LO12_NC:
      case elf::R_AARCH64_LDST8_ABS_LO12_NC: return set_page_offset(0);
      case elf::R_AARCH64_LDST16_ABS_LO12_NC: return set_page_offset(1);
      case elf::R_AARCH64_LDST32_ABS_LO12_NC: return set_page_offset(2);
      case elf::R_AARCH64_LDST64_ABS_LO12_NC: return set_page_offset(3);
      case elf::R_AARCH64_LDST128_ABS_LO12_NC: return set_page_offset(4);
      default: bug("cannot link the AArch64 relocation {}", type);
    }
  }

  std::string_view object_;
  elf::Elf64_Ehdr header_;
  std::vector<elf::Elf64_Shdr> sections_;
  std::vector<std::optional<std::int64_t>> places_;  // by section
  std::vector<elf::Elf64_Sym> symbols_;
  const char* names_ = "";
  std::string code_;
};

}  // namespace

LinkedCode link(std::string_view object, const std::vector<std::string>& functions) {
  const Linker linker(object);
  LinkedCode linked{linker.code()};
  for (const std::string& name : functions) linked.entries.push_back(linker.address_of(name));
  return linked;
}

}  // namespace kiln::cpu
