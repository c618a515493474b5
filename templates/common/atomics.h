#pragma once

// The atomics that are not one instruction everywhere.

#include "templates/common/arithmetic.h"

namespace kiln {

/// atomic_update: replaces a `u32` or a `u64` by a function of it. It gives the old value, as all of these do.
template <typename Word, typename Update>
KILN_DEVICE Word atomic_update(i64 address, Update update) {
  for (Word old = load_coherent<Word>(address, 0);;) {
    const Word wanted = update(old);
    if (wanted == old) return old;
    const Word found = atomic_cas(address, wanted, old);
    if (found == old) return old;
    old = found;
  }
}

/// atomic_add_emulated: on a float, whose bits are a Word.
template <typename Word, typename T>
KILN_DEVICE T atomic_add_emulated(i64 address, T value) {
  return bit_cast<T>(atomic_update<Word>(address, [=](Word old) { return bit_cast<Word>(bit_cast<T>(old) + value); }));
}

/// atomic_min_emulated: on a float, whose bits are a Word. NaN wins.
template <typename Word, typename T>
KILN_DEVICE T atomic_min_emulated(i64 address, T value) {
  return bit_cast<T>(
      atomic_update<Word>(address, [=](Word old) { return bit_cast<Word>(minimum(bit_cast<T>(old), value)); }));
}

/// atomic_max_emulated: on a float, whose bits are a Word. NaN wins.
template <typename Word, typename T>
KILN_DEVICE T atomic_max_emulated(i64 address, T value) {
  return bit_cast<T>(
      atomic_update<Word>(address, [=](Word old) { return bit_cast<Word>(maximum(bit_cast<T>(old), value)); }));
}

/// atomic_update_half: replaces 16 bits by a function of them, and keeps the rest of their word.
template <typename Update>
KILN_DEVICE u16 atomic_update_half(i64 address, Update update) {
  const u32 shift = (address & 2) * 8;
  return atomic_update<u32>(
             address & ~3ll,
             [=](u32 old) { return (old & ~(0xFFFFu << shift)) | u32(update(u16(old >> shift))) << shift; }) >>
         shift;
}

/// atomic_add_f16_emulated: rounds as the instruction does.
KILN_DEVICE f16 atomic_add_f16_emulated(i64 address, f16 value) {
  return atomic_update_half(address, [=](f16 old) { return to_f16(from_f16(old) + from_f16(value)); });
}

/// atomic_add_bf16_emulated: rounds as the instruction does.
KILN_DEVICE bf16 atomic_add_bf16_emulated(i64 address, bf16 value) {
  return atomic_update_half(address, [=](bf16 old) { return to_bf16(from_bf16(old) + from_bf16(value)); });
}

}  // namespace kiln
