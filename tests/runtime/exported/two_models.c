/* Two models take turns in one arena, and the second keeps its state. It is C, and also C++. */
#include <stdio.h>
#include "first_edge.h"
#include "second_edge.h"

static uint8_t arena[FIRST_ARENA_BYTES > SECOND_ARENA_BYTES ? FIRST_ARENA_BYTES : SECOND_ARENA_BYTES] EDGE_ALIGNED(64);
static first_model first;
static second_model second, wrong;

int main(void) {
    if (first_open(&first, arena, sizeof arena) || second_open(&second, arena, sizeof arena)) return 1;
    if (second_open_bundle(&wrong, first_bundle, sizeof first_bundle, arena, sizeof arena) != EDGE_INCOMPATIBLE)
        return 2;
    for (int turn = 0; turn < 2; turn++) {
        for (unsigned i = 0; i < FIRST_INPUT_X_COUNT; i++) first_input_x(&first)[i] = 2;
        first_run(&first);
        float tripled = first_output_y(&first)[31];
        for (unsigned i = 0; i < SECOND_INPUT_X_COUNT; i++) second_input_x(&second)[i] = tripled;
        second_run(&second);
        printf("%d ", (int)second_output_y(&second)[0]);
    }
    first_close(&first);
    second_close(&second);
    return 0;
}
