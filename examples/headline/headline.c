/* A job block that has the model describe a file, and stops it after one sentence.
 *
 *   clang --target=wasm32 -Os -nostdlib -Wl,--no-entry -Wl,--strip-all -o headline.wasm headline.c
 *
 * It needs no JSON library: it copies strings from events to commands with their escapes intact.
 */

#include <stdint.h>

#define EXPORT(name) __attribute__((export_name(name)))
#define ROOM 65536

static char event[ROOM + 1];
static char command[ROOM + 256];
static uint32_t length;

/* What follows `prefix` at the start of `text`, or null. */
static const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return 0;
    return text;
}

/* The start of the string under a key such as "text":", or null. Since a quote inside a string is
 * escaped, a file's text cannot pass for a key. */
static const char *field(const char *key) {
    for (const char *at = event; *at; at++)
        if ((*at == '{' || *at == ',') && after(at + 1, key)) return after(at + 1, key);
    return 0;
}

static void put(const char *text) {
    while (*text) command[length++] = *text++;
}

/* The command `before`, a string of the event, and `rest`. */
static void say(const char *before, const char *string, const char *rest) {
    put(before);
    while (*string != '"') {
        if (*string == '\\') command[length++] = *string++;
        command[length++] = *string++;
    }
    put(rest);
}

static int ends_sentence(const char *token) {
    for (; *token != '"'; token++) {
        if (*token == '.' || *token == '!' || *token == '?') return 1;
        if (*token == '\\') token++;
    }
    return 0;
}

EXPORT("furca_v1_alloc") char *alloc(uint32_t size) { return size <= ROOM ? event : 0; }

EXPORT("furca_v1_step") uint64_t step(char *address, uint32_t size) {
    address[size] = 0;
    length = 0;
    const char *kind = field("\"event\":\""), *text = field("\"text\":\"");
    if (after(kind, "start\"")) {
        const char *path = field("\"path\":\"");
        if (path)
            say("{\"command\":\"open\",\"path\":\"", path, "\"}");
        else
            put("{\"command\":\"fail\",\"message\":\"Run this block over files.\"}");
    } else if (after(kind, "opened\"")) {
        say("{\"command\":\"read\",\"length\":4000,\"handle\":\"", field("\"handle\":\""), "\"}");
    } else if (after(kind, "text\"")) {
        say("{\"command\":\"infer\",\"stream\":true,\"temperature\":0,\"max_tokens\":80,"
            "\"prompt\":\"",
            text, "\\n\\nWhat is this note about?\"}");
    } else if (after(kind, "token\"")) {
        put(ends_sentence(text) ? "{\"command\":\"stop\"}" : "{\"command\":\"continue\"}");
    } else if (after(kind, "reply\"")) {
        say("{\"command\":\"done\",\"result\":\"", text, "\"}");
    } else { /* An error event. With no message of its own, `fail` passes it on. */
        put("{\"command\":\"fail\"}");
    }
    return (uint64_t)(uintptr_t)command << 32 | length;
}
