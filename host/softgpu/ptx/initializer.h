/* The initial values of module variables. */
#ifndef VGPU_SOFTGPU_PTX_INITIALIZER_H
#define VGPU_SOFTGPU_PTX_INITIALIZER_H

#include "host/softgpu/ptx/program.h"

/* Reads what follows `=` into `variable`, whose size it sets if the declaration has `[]`. */
void ptx_parse_initializer(struct ptx_lexer *lexer, const struct ptx_program *program,
                           const struct ptx_declaration *declaration,
                           struct ptx_variable *variable);

#endif
