#include "kernels/image/masked.h"

#include "kernels/elementwise/epilogue.h"

namespace ep {
namespace {

// A tile of results stays in the first-level cache for its epilogue.
constexpr int64_t kTileElements = 4096;
constexpr int64_t kListedPlanes = 4 * simd::kSharingPlanes;

template <class T>
Tensor known_bytes(Planner& planner, const std::vector<T>& list) {
  return planner.known(DType::U8, {std::ssize(list) * int64_t{sizeof(T)}}, list.data());
}

// The planes of a result, a few at a time.
class PlaneLister {
 public:
  PlaneLister(Planner& planner, Step& step, const Window& window, const Tensor& image,
              const MaskTable& table)
      : image_(planner.read(step, image)),
        runs_(planner.read(step, known_bytes(planner, table.runs))),
        taps_(planner.read(step, known_bytes(planner, table.taps))),
        plane_(element_count(image.shape, 2)),
        pixels_(window.pixels()) {
    step.kernel = kMaskedKernel;
  }

  int64_t plane() const { return plane_; }
  const float* source(const Task& task, int64_t plane) const {
    return task.data<float>(image_) + plane * plane_;
  }

  // Calls body(windows, planes) until `count` planes have had a turn. next() describes them in
  // their order.
  template <class Next, class Body>
  void for_lists(const Task& task, int64_t count, Next next, Body body) const {
    const simd::MaskedWindows windows{task.data<simd::MaskedRun>(runs_),
                                      task.data<simd::MaskedTap>(taps_), pixels_, plane_};
    simd::MaskedPlane planes[kListedPlanes];
    for (; count > 0; count -= kListedPlanes) {
      const std::span listed(planes, std::min(count, kListedPlanes));
      std::ranges::generate(listed, next);
      body(windows, listed);
    }
  }

 private:
  Ref image_, runs_, taps_;
  int64_t plane_, pixels_;
};

class MaskedConv {
 public:
  MaskedConv(Planner& planner, Step& step, const Window& window, const Tensor& image,
             const MaskTable& table, const PlanarFilters& filters, Epilogue& epilogue)
      : planes_(planner, step, window, image, table),
        filters_(filters),
        weights_(planner.read(step, filters.values)),
        inputs_(image.shape[1] / filters.groups),
        pixels_(window.pixels()),
        height_(round_up(ceil_div(kTileElements, pixels_), simd::kSharingPlanes)),
        finishing_(epilogue.take_channel_finishing(step)),
        sink_(epilogue.bind(step, height_ * pixels_)) {}

  void operator()(const Task& task, int64_t first, int64_t end) const {
    for (int64_t top = first; top < end; top += height_) {
      const Region region{top, std::min(height_, end - top), 0, pixels_};
      sink_.produce(task, region,
                    [&](float* out, int64_t pitch) { filter(task, region, out, pitch); });
    }
  }

 private:
  void filter(const Task& task, const Region& region, float* out, int64_t pitch) const {
    const float* weights = task.data<float>(weights_);
    const float* bias = task.data<float>(finishing_.bias);
    int64_t image_group = region.row / filters_.outputs, output = region.row % filters_.outputs,
            group = image_group % filters_.groups;
    const auto next = [&] {
      const simd::MaskedPlane plane{planes_.source(task, image_group * inputs_),
                                    std::exchange(out, out + pitch),
                                    weights + filters_.offset(group, output),
                                    bias ? bias[group * filters_.outputs + output] : 0};
      if (++output == filters_.outputs) output = 0, ++image_group, ++group;
      if (group == filters_.groups) group = 0;
      return plane;
    };
    const simd::MaskedFilter how{inputs_, planes_.plane(), filters_.input_step, finishing_.low,
                                 finishing_.high};
    planes_.for_lists(task, region.rows, next, [&](const auto& windows, simd::MaskedPlanes planes) {
      simd::filter_masked(windows, planes, how);
    });
  }

  PlaneLister planes_;
  PlanarFilters filters_;
  Ref weights_;
  int64_t inputs_, pixels_, height_;  // of a group, of a plane, and of a tile in planes
  Finishing finishing_;
  TileSink sink_;
};

// Emits body(task, first, end) over shares of the planes that are whole blocks.
template <class Body>
void emit_planes(Planner& planner, Step step, int64_t planes, double loads, Body body) {
  constexpr int64_t kBlock = simd::kSharingPlanes, kLoadCost = 2;
  planner.emit_ranges(std::move(step), ceil_div(planes, kBlock), kBlock * kLoadCost * loads,
                      [=](const Task& task, int64_t begin, int64_t end) {
                        body(task, begin * kBlock, std::min(planes, end * kBlock));
                      });
}

}  // namespace

void plan_masked_conv(Planner& planner, const Instruction& instruction, const Window& window,
                      const Tensor& image, MaskTable table, const PlanarFilters& filters) {
  for (simd::MaskedTap& tap : table.taps) tap.index *= filters.tap_step;
  const Dims shape = window.output_shape(image.shape[0], filters.groups * filters.outputs);
  const Tensor planes = dense(planner, image);
  Epilogue epilogue(planner, instruction, shape, {row_major(image.rank()), window.pixels()});
  const double inputs = static_cast<double>(image.shape[1]) / filters.groups;
  Step step;
  step.flops = 2 * inputs * window.taps() * element_count(shape);
  const MaskedConv conv(planner, step, window, planes, table, filters, epilogue);
  emit_planes(planner, std::move(step), shape[0] * shape[1], inputs * table.taps.size(), conv);
  epilogue.plan_rest();
}

void plan_masked_pool(Planner& planner, int result, const Window& window, const Tensor& image,
                      const MaskTable& table, Pooling pooling) {
  const Tensor x = dense(planner, image);
  const Tensor y = planner.allocate(x.type, window.output_shape(x.shape[0], x.shape[1]),
                                    row_major(image.rank()));
  planner.set(result, y);
  Step step;
  const PlaneLister planes(planner, step, window, x, table);
  const Ref to = planner.write(step, y);
  const Ref factors =
      pooling.averages ? planner.read(step, averaging_factors(planner, window, pooling)) : Ref();
  const auto pool = [=, pixels = window.pixels()](const Task& task, int64_t first, int64_t end) {
    const auto next = [&] {
      const int64_t plane = first++;
      return simd::MaskedPlane{planes.source(task, plane), task.data<float>(to) + plane * pixels};
    };
    planes.for_lists(task, end - first, next, [&](const auto& windows, simd::MaskedPlanes block) {
      factors ? simd::average_masked(windows, block, task.data<float>(factors))
              : simd::max_masked(windows, block);
    });
  };
  emit_planes(planner, std::move(step), x.shape[0] * x.shape[1], table.taps.size(), pool);
}

}  // namespace ep
