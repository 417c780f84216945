/* An application around the code of docs/c-api.md, which is in manual.h. It is sent each upload of uploads.h. */
#include <stdio.h>
#include <string.h>

#include "edge.h"
#include "uploads.h"

enum { PAGE_BYTES = 1024, SLOT_BYTES = 32 * PAGE_BYTES };
static uint8_t slots[2 * SLOT_BYTES] EDGE_ALIGNED(64), page_a[PAGE_BYTES] EDGE_ALIGNED(4), page_b[PAGE_BYTES] EDGE_ALIGNED(4);
static const uint8_t *unsent, *end;

static int erase_page(const void *page) { return !memset((void *)page, 255, PAGE_BYTES); }

static int write_flash(const void *place, const void *data, size_t size) {
    while (size--) ((uint8_t *)place)[size] &= ((const uint8_t *)data)[size];
    return 0;
}

static int signature_is_good(const void *upload, size_t size) { return !memcmp((const char *)upload + size - 6, "signed", 6); }

static uint32_t receive(uint8_t *piece, uint32_t most) {
    uint32_t count = 0;
    while (count < most && unsent < end) piece[count++] = *unsent++;
    return count;
}

#include "manual.h"

int main(void) {
    static const int8_t features[KWS_INPUT_FEATURES_COUNT] = {11};
    if (start()) return 1;
    for (size_t i = 0; i < sizeof uploads / sizeof *uploads; i++) {
        unsent = uploads[i].data, end = unsent + uploads[i].size;
        edge_status status = update((uint32_t)uploads[i].size);
        kws_close(&kws);
        if (open_newest()) return 2;
        printf("%d %g\n", (int)status, (double)first_score(features));
    }
    return 0;
}
