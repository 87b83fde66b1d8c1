/* Literals and constant expressions. */
#ifndef VGPU_SOFTGPU_PTX_CONSTANT_H
#define VGPU_SOFTGPU_PTX_CONSTANT_H

#include "host/softgpu/ptx/code.h"
#include "host/softgpu/ptx/lexer.h"

/* Reads one, and returns its bits as a value of `type`. */
uint64_t ptx_parse_constant(struct ptx_lexer *lexer, enum ptx_type type);

/* Reads the `+8` or `-8` that may follow a name; 0 if there is none. */
uint64_t ptx_parse_offset(struct ptx_lexer *lexer);

#endif
