/* The sizes of arrays' elements. This is pure. */
#ifndef VGPU_CODEC_CUDA_ARRAY_H
#define VGPU_CODEC_CUDA_ARRAY_H

#include <cuda.h>

/* Zero for a block-compressed or a video format, whose elements have no bytes of their own. */
size_t vgpu_array_element_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape);

#endif
