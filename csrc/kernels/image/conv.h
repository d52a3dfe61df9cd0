// The ways to run a convolution. Each reads a channels-last image and writes one; for the other
// way, see planar.h.
#pragma once

#include "kernels/gemm/gemm.h"
#include "kernels/image/window.h"

namespace ep {

// Whether each filter reads so few channels that a product would leave its registers empty.
bool is_depthwise(const Instruction& instruction, const Tensor& filters);
// The size of the groups if the kernel reads their channels side by side, or else 0.
int64_t narrow_group(const Instruction& instruction, const Tensor& filters);
// Whether the depthwise kernel needs a copy of the image with more channels.
bool spreads_channels(const Instruction& instruction, const Tensor& filters);
WeightView depthwise_view(const Instruction& instruction, const Tensor& filters);
void plan_depthwise(Planner& planner, const Instruction& instruction, Window window, Tensor image,
                    Epilogue& epilogue);

// For an image that suits_channel_blocks, and one filter for each channel. It also plans the
// epilogue.
void plan_depthwise_in_blocks(Planner& planner, const Instruction& instruction, Window window,
                              Tensor image);

// Returns false, having planned nothing, where Winograd's algorithm does not apply or would lose.
bool plan_winograd(Planner& planner, const Window& window, const Tensor& image,
                   const Weight& filters, Epilogue& epilogue);

// The zero points and scales of 8-bit operands, with the filters in `groups` batches. None for
// floats.
std::optional<IntegerOperands> integer_operands(Planner& planner, Step& step,
                                                const Instruction& instruction, int64_t groups);

// The number that the image is padded with.
Tensor pad_of(Planner& planner, const Instruction& instruction);

// The positions of the image that one of the result reads along an axis, pads included.
using SliceReads = Pixels (*)(const WindowAxis& axis, int64_t position);
// Makes bands of whole slices along the window's outermost axis.
void band_by_slices(Banding& banding, const Window& window, SliceReads reads);
// All but the body.
Banding pointwise_banding(const Planner& planner, const Tensor& image, const WeightLayout& filters,
                          const Epilogue& epilogue);
Banding banding_of(const Planner& planner, const Window& window, const Tensor& image,
                   const WeightLayout& filters, const Epilogue& epilogue);

// Whether no weight would turn a zero of the pads into NaN, and that is worth finding out.
bool skips_padding(const Instruction& instruction, const Window& window);

// How a convolution's filters are packed. None if they do not split into its groups.
std::optional<WeightView> conv_view(const Instruction& instruction, const Tensor& filters,
                                    const Tuning& tuning);

// Plans a result that is not empty and its epilogue, unless channels-last would be quicker.
bool plan_row_major(Planner& planner, const Instruction& instruction, const Window& window,
                    const Tensor& image);
// The same for a ConvInteger with many filters, or a pointwise one with many channels, and for fed
// filters that outnumber the windows.
bool plan_unfolded(Planner& planner, const Instruction& instruction, const Window& window,
                   const Tensor& image);
// Whether a padded copy of the image's planes is of a sensible size, and no kernel is forced.
bool can_pad_planes(const Planner& planner, const Instruction& instruction, const Window& window,
                    const Tensor& image);
// Whether it gives exact sums of bytes without scales.
bool has_plain_sums(Planner& planner, const Instruction& instruction);
// Whether packed filters are so few that they may be held a second time, as plain ones.
bool can_copy(const Tensor& filters);
// Row-major, even if they are held packed.
Tensor plain_filters(Planner& planner, const Instruction& instruction);
// Multiplies each group of a row-major image's planes by its matrix of [groups, outputs, inputs].
void multiply_planes(Planner& planner, const Instruction& instruction, const Tensor& matrices,
                     const Tensor& image, Epilogue& epilogue);

// Filters [groups * n, ...] as [groups, n, ...].
bool splits_into(const Tensor& filters, int64_t groups);
Tensor split_groups(const Tensor& filters, int64_t groups);

}  // namespace ep
