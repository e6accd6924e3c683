/* Packs text with back-references, unpacks it, and checks the result. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define WINDOW 255
#define SHORTEST 3

uint32_t checksum(const uint8_t *data, size_t size) {
    uint32_t crc = 0xffffffff;
    for (size_t i = 0; i < size; i++) {
        crc ^= data[i];
        for (int bit = 0; bit < 8; bit++) crc = crc & 1 ? crc >> 1 ^ 0xedb88320 : crc >> 1;
    }
    return ~crc;
}

static size_t longest_match(const uint8_t *in, size_t at, size_t size, size_t *distance) {
    size_t best = 0;
    for (size_t back = 1; back <= at && back <= WINDOW; back++) {
        size_t length = 0;
        while (at + length < size && length < 127 && in[at + length] == in[at + length - back]) length++;
        if (length > best) {
            best = length;
            *distance = back;
        }
    }
    return best;
}

long pack(const uint8_t *in, size_t size, uint8_t *out, size_t room) {
    size_t written = 0;
    for (size_t at = 0; at < size;) {
        size_t distance = 0, length = longest_match(in, at, size, &distance);
        if (written + 2 > room || in[at] > 127) return -1;
        if (length >= SHORTEST) {
            out[written++] = (uint8_t)(128 | length);
            out[written++] = (uint8_t)distance;
            at += length;
        } else {
            out[written++] = in[at++];
        }
    }
    return (long)written;
}

long unpack(const uint8_t *in, size_t size, uint8_t *out, size_t room) {
    size_t written = 0;
    for (size_t at = 0; at < size; at++) {
        if (in[at] < 128) {
            if (written == room) return -1;
            out[written++] = in[at];
            continue;
        }
        size_t length = in[at] & 127;
        if (++at == size || in[at] == 0 || in[at] > written || written + length > room) return -1;
        for (; length; length--, written++) out[written] = out[written - in[at]];
    }
    return (long)written;
}

int main(void) {
    uint8_t text[2048], packed[2048], again[2048];
    size_t size = 0;
    for (int n = 40; n > 0; n--) size += (size_t)sprintf((char *)text + size, "%d passes on the list, take one; ", n);
    long small = pack(text, size, packed, sizeof packed);
    long whole = small < 0 ? -1 : unpack(packed, (size_t)small, again, sizeof again);
    printf("%zu -> %ld -> %ld, checksum %08x\n", size, small, whole, checksum(packed, (size_t)small));
    return whole != (long)size || memcmp(text, again, size) != 0;
}
