#include "program/weights.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstring>

namespace ep {
namespace {

// Starting a thread takes about as long as packing a fifth of this.
constexpr int64_t kBytesPerThread = 256 << 10;
// Threads that meet on a new huge page would each clear one.
constexpr int64_t kBytesPerTask = 2 * kHugePage;
// Looking for a smaller weight would cost more than a second copy of it.
constexpr int64_t kLeastSharedBytes = 1024;
constexpr int64_t kPlainBlock = 16384;

std::atomic<int64_t> serials = 0;

CacheKey key_of(const WeightLayout& layout) {
  return {static_cast<int64_t>(layout.type),
          layout.matrices,
          layout.depth,
          layout.columns,
          layout.block,
          layout.interleave,
          layout.depth_multiple,
          layout.rounded,
          static_cast<int64_t>(layout.narrow.value_or(layout.type)),
          layout.coding.bits,
          layout.coding.group,
          static_cast<int64_t>(layout.coding.scale_type),
          static_cast<int64_t>(layout.coding.zeros),
          layout.coding.shared_zero};
}

CacheKey key_of(const WeightLayout& layout, const std::byte* first_panel) {
  const std::string_view bytes(reinterpret_cast<const char*>(first_panel), layout.panel_bytes());
  return joined(key_of(layout), {static_cast<int64_t>(std::hash<std::string_view>()(bytes))});
}

struct Panels {
  const WeightStore::Request& request;
  int64_t first, end;

  void pack() const {
    for (int64_t panel = first; panel < end; ++panel)
      request.pack(panel, PanelTarget::in(request.layout, request.storage.data(), panel));
  }
};

}  // namespace

WeightLayout WeightLayout::plain(DType type, int64_t count) {
  const int64_t panels = std::max<int64_t>(1, ceil_div(count, kPlainBlock));
  return {type, 1, 1, count, std::max<int64_t>(1, ceil_div(count, panels))};
}

PanelTarget PanelTarget::in(const WeightLayout& layout, std::byte* stack, int64_t panel) {
  std::byte* data = stack + panel * layout.panel_bytes();
  if (!layout.is_int8()) return {data};
  return {data, reinterpret_cast<int32_t*>(stack + layout.sums_offset()) + panel * layout.block,
          reinterpret_cast<uint8_t*>(stack + layout.risks_offset(panel))};
}

Matrices Matrices::of(const Tensor& tensor, int64_t depth_axes, int64_t column_axes) {
  const int64_t columns = tensor.rank() - column_axes, depth = columns - depth_axes;
  return {tensor.type, Axes::of(tensor, 0, depth), Axes::of(tensor, depth, columns),
          Axes::of(tensor, columns, tensor.rank())};
}

CacheKey Matrices::key() const {
  CacheKey key{static_cast<int64_t>(type)};
  for (const Axes& axes : {batch, depth, columns})
    key = joined(joined(joined(key, {std::ssize(axes.shape)}), axes.shape), axes.strides);
  return key;
}

Weight::Weight(const WeightLayout& layout, Block storage)
    : layout(layout), data(storage.data()), serial(++serials), storage_(std::move(storage)) {}

Weight::Weight(const WeightLayout& layout, const std::byte* data, std::shared_ptr<const void> owner)
    : layout(layout), data(data), serial(++serials), owner_(std::move(owner)) {}

bool Weight::may_saturate() const {
  return std::any_of(data + layout.risks_offset(0), data + layout.bytes(),
                     [](std::byte risks) { return risks != std::byte(); });
}

bool Weight::is_finite() const {
  std::call_once(scanned_, [this] {
    const std::span values(reinterpret_cast<const float*>(data), layout.bytes() / sizeof(float));
    is_finite_ = std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
  });
  return is_finite_;
}

WeightStore& WeightStore::instance() {
  static auto* store = new WeightStore;  // outlives every session
  return *store;
}

std::shared_ptr<const Weight> WeightStore::find(const WeightLayout& layout,
                                                const Pack& pack) const {
  if (!weights_.find(key_of(layout))) return nullptr;  // and so nothing of the source is read
  const int64_t bytes = layout.panel_bytes();
  const Block packed(bytes);
  pack(0, {packed.data()});
  for (const auto& weight : weights_.find_all(key_of(layout, packed.data()))) {
    int64_t panel = 0;
    for (; panel < layout.all_panels(); ++panel) {
      pack(panel, {packed.data()});
      if (std::memcmp(packed.data(), weight->data + panel * bytes, bytes) != 0) break;
    }
    if (panel == layout.all_panels()) return weight;
  }
  return nullptr;
}

std::shared_ptr<const Weight> WeightStore::intern(std::shared_ptr<const Weight> weight) {
  if (weight->layout.bytes() < kLeastSharedBytes) return weight;
  const CacheKey key = key_of(weight->layout, weight->data);
  for (const auto& other : weights_.find_all(key)) {
    if (std::memcmp(other->data, weight->data, weight->layout.sums_offset()) == 0) return other;
  }
  weights_.insert(key, weight);
  return weight;
}

void WeightStore::fulfil(std::span<Request> requests, int threads) {
  std::vector<Panels> tasks;
  int64_t bytes = 0;
  for (Request& request : requests) {
    if ((request.weight = find(request.layout, request.pack))) continue;
    bytes += request.layout.bytes();
    const int64_t panels = request.layout.all_panels();
    const int64_t most =
        ceil_div(kBytesPerTask, std::max<int64_t>(request.layout.panel_bytes(), 1));
    for (int64_t first = 0; first < panels; first += most)
      tasks.push_back({request, first, std::min(first + most, panels)});
  }
  temporary_threads(static_cast<int>(std::clamp<int64_t>(bytes / kBytesPerThread, 1, threads)))
      .parallel(std::ssize(tasks), [&](int64_t task, int) { tasks[task].pack(); });
  for (Request& request : requests) {
    if (!request.weight)
      request.weight = intern(std::make_shared<Weight>(request.layout, std::move(request.storage)));
  }
}

std::shared_ptr<const Weight> WeightStore::derive(const Weight& source, const WeightLayout& layout,
                                                  const std::function<void(std::byte*)>& fill) {
  const CacheKey key = joined(key_of(layout), {source.serial});
  if (auto found = derived_.find(key)) return found;
  Block storage(layout.bytes());
  fill(storage.data());
  auto weight = std::make_shared<const Weight>(layout, std::move(storage));
  derived_.insert(key, weight);
  return weight;
}

}  // namespace ep
