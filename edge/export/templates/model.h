/* Written by `edge export`: bundle @ID@, for @TARGET@. */
#ifndef @NAME@_EDGE_H
#define @NAME@_EDGE_H

#include "edge_update.h"

#if @FPU@ && defined __arm__ && !defined __ARM_FP /* such firmware leaves the FPU off, and a run would fault */
#error "This model needs the FPU: compile with -mfloat-abi=hard (Zephyr: CONFIG_FPU=y), or use edge build --float-abi soft"
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define @NAME@_ID "@ID@"
@SIZES@

/* Memory that one model keeps to itself, its state included. It must not move while it is open. */
typedef struct {
    edge_context *context; /* for the functions of edge.h: shapes, scales, other programs, the caller's own buffers */
    edge_port *port;
    uint8_t memory[@NAME@_CONTEXT_BYTES] EDGE_ALIGNED(EDGE_BUFFER_ALIGNMENT);
} @name@_model;

extern const uint8_t @name@_bundle[@NAME@_BUNDLE_BYTES]; /* linked only if it is used */
extern const edge_limits @name@_limits;                  /* for edge_updater */

/* The arena is @NAME@_ARENA_BYTES or more, aligned to EDGE_ALIGNMENT. Models that take turns can share one:
 * write one's inputs, run it and read its outputs before touching the next. */
edge_status @name@_open(@name@_model *model, void *arena, size_t arena_bytes);
/* For a bundle that came as an update. It is refused unless its tensors have the types and shapes below. */
edge_status @name@_open_bundle(@name@_model *model, const void *bundle, size_t size, void *arena, size_t arena_bytes);
void @name@_close(@name@_model *model);

/* Consumes the inputs. Only a GPU can make it fail; edge_gpu_notice(model->port) then says how. */
static inline edge_status @name@_run(@name@_model *model) { return edge_run(model->context); }
static inline void @name@_reset(@name@_model *model) { edge_reset(model->context); }
@ACCESSORS@
#ifdef __cplusplus
}
#endif
#endif
