#include "runtime/launch/variant_table.h"

#include <algorithm>

#include "runtime/support/hash_words.h"

namespace kiln {

std::atomic<VariantTable::Entry*>& VariantTable::slot_for(Slots& slots, Key key, Entry*& found) {
  for (std::size_t position = hash_words(key);; ++position) {
    std::atomic<Entry*>& slot = slots[position & (slots.size() - 1)];
    found = slot.load(std::memory_order_acquire);
    if (found == nullptr || std::ranges::equal(found->key, key)) return slot;
  }
}

VariantTable::Entry* VariantTable::find(Key key) const {
  Entry* found = nullptr;
  if (Slots* slots = slots_.load(std::memory_order_acquire)) slot_for(*slots, key, found);
  return found;
}

VariantTable::Entry& VariantTable::insert(Key key) {
  const std::scoped_lock lock(inserting_);
  Entry* found = find(key);
  if (found != nullptr) return *found;

  const std::size_t capacity = generations_.empty() ? 0 : generations_.back()->size();
  if (2 * entries_.size() >= capacity) {
    Slots& larger = *generations_.emplace_back(std::make_unique<Slots>(std::max<std::size_t>(16, 2 * capacity)));
    for (const auto& entry : entries_) slot_for(larger, entry->key, found).store(entry.get());
    slots_.store(&larger, std::memory_order_release);
  }
  Entry& entry = *entries_.emplace_back(std::make_unique<Entry>());
  entry.key.assign(key.begin(), key.end());
  slot_for(*generations_.back(), key, found).store(&entry, std::memory_order_release);
  return entry;
}

}  // namespace kiln
