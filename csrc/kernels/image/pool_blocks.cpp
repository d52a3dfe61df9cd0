// A pool of a row-major image, a block of channels at a time.
#include "kernels/image/channel_blocks.h"
#include "kernels/image/pool.h"
#include "kernels/image/strips.h"

namespace ep {

void plan_pool_in_blocks(Planner& planner, Tensor x, int result, Window window, Pooling pooling) {
  const Tensor y =
      planner.allocate(x.type, window.output_shape(x.shape[0], x.shape[1]), row_major(x.rank()));
  planner.set(result, y);
  Epilogue store(planner, y, {row_major(x.rank()), window.pixels()});
  drop_unit_axes(window, x);
  const Tensor one_block = one_block_of(x);
  const int64_t width = one_block.shape[1], pitch = width * size_of(x.type);
  Step step;
  step.kernel = "pool_blocks";
  const StripMaker strips(step, window, one_block, width, true);
  const Ref factors =
      pooling.averages ? planner.read(step, averaging_factors(planner, window, pooling)) : Ref();
  const auto pool = [=](const Task& task, const ChannelBlock& block) {
    strips.for_lines(
        task, block.image, block.pixels, nullptr, block.out, pitch, [&](const simd::Strips& line) {
          if (!factors) return simd::max_strips(line);
          const int64_t pixel = block.pixels.row + (line.out - block.out) / pitch;
          simd::average_strips(line, task.data<float>(factors) + pixel, strips.phases());
        });
  };
  emit_channel_blocks(planner, std::move(step), window, x, store, pool);
}

}  // namespace ep
