// The windows of a channels-last image as the loops in simd/depthwise.h read them.
#pragma once

#include "kernels/image/window.h"
#include "simd/depthwise.h"

namespace ep {

// Whether strips run through a stack of images, since lines would leave blocks partly empty.
bool stacks_images(const Window& window, int64_t images, int64_t channels);

// Cuts the windows of a line of results into strips.
class StripMaker {
 public:
  // `image` gives only the shape and the strides.
  StripMaker(Step& step, const Window& window, const Tensor& image, int64_t channels,
             bool skips_padding);

  // Results that lie a dilation apart share their pixels, so each such set is a line of its own.
  int64_t phases() const { return slides() ? step_ : 1; }

  bool stacks() const { return stacks_; }

  // Calls body(strips) for each line of the region, whose results of four bytes go to `out`.
  template <class Body>
  void for_lines(const Task& task, const std::byte* image, const Region& region,
                 const std::byte* weights, std::byte* out, int64_t out_pitch, Body body) const {
    const WindowAxis& width = window_.axes[2];
    const int stride = slides() ? static_cast<int>(width.stride) : 1;
    const int64_t plane = window_.pixels(), lines = plane / width.output;
    simd::Strip* const strips = task.scratch<simd::Strip>(strips_);
    int64_t x = region.row % width.output, line = region.row / width.output;
    for (int64_t done = 0; done < region.rows; x = 0) {
      const int64_t rest = region.rows - done;
      if (stacks_ && rest >= simd::kStripBlock * plane && x == 0 && line % lines == 0) {
        const int64_t images = rest / plane;
        for (int64_t pixel = 0; pixel < plane; ++pixel) {
          const int64_t count = make_through_images(image, line + pixel / width.output,
                                                    pixel % width.output, images, strips);
          body(simd::Strips{strips, count, 1, 1, batch_pitch_, images, channels_, weights,
                            out + (done + pixel) * out_pitch, out_pitch * plane, skips_padding_});
        }
        done += images * plane, line += images * lines;
        continue;
      }
      const int64_t pixels = std::min(rest, width.output - x);
      for (int64_t phase = 0; phase < std::min(phases(), pixels); ++phase) {
        const int64_t results = phases() == 1 ? pixels : ceil_div(pixels - phase, phases());
        const int64_t count =
            make_along_line(image, line, x + phase, (results - 1) * stride + taps_, strips);
        body(simd::Strips{strips, count, taps_, stride, pitches_[2] * step_, results, channels_,
                          weights, out + (done + phase) * out_pitch, out_pitch * phases(),
                          skips_padding_});
      }
      done += pixels, ++line;
    }
  }

 private:
  bool slides() const { return taps_ > 1; }
  // For the results from `x` on. These return how many strips there are. None is longer than those
  // results need, since the kernel reads whole blocks and a band may end there.
  int64_t make_along_line(const std::byte* images, int64_t line, int64_t x, int64_t needed,
                          simd::Strip* strips) const;
  // For the result at `x`, and at the same place of the next images.
  int64_t make_through_images(const std::byte* images, int64_t line, int64_t x, int64_t needed,
                              simd::Strip* strips) const;
  // extent(x) gives the pixels that exist of a strip that starts there.
  template <class Extent>
  int64_t make(const std::byte* images, int64_t line, int64_t x, int taps, simd::Strip* strips,
               Extent extent) const;

  Window window_;
  bool skips_padding_, stacks_;
  int taps_;      // of a strip
  int64_t step_;  // from one pixel of a strip to the next
  int64_t channels_;
  int64_t inputs_, input_pitch_;  // a pixel has the channels once for each input of a filter
  int64_t batch_pitch_, strips_;
  std::array<int64_t, 3> pitches_{};
};

}  // namespace ep
