/* Feeds the frame of frame.h to a bundle that takes pixels: as it lies, and then upside down. */
#include <stdio.h>

#include "camera_edge.h"
#include "frame.h"

static uint8_t arena[CAMERA_ARENA_BYTES] EDGE_ALIGNED(EDGE_ALIGNMENT);
static camera_model camera;

static int show(const uint8_t *first_row, ptrdiff_t stride) {
    if (edge_write_rows(camera.context, CAMERA_INPUT_X_INDEX, first_row, stride) || camera_run(&camera)) return 1;
    for (unsigned i = 0; i < CAMERA_OUTPUT_Y_COUNT; i++) printf("%.9g ", (double)camera_output_y(&camera)[i]);
    return 0;
}

int main(void) {
    if (camera_open(&camera, arena, sizeof arena)) return 1;
    ptrdiff_t height = edge_shape(camera.context, edge_input(camera.context, 0))[0];
    return show(frame + CORNER, STRIDE) || show(frame + CORNER + (height - 1) * STRIDE, -STRIDE);
}
