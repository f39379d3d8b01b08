/* The words of a scenario line: numbers, ranges, values and NVML's errors. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "scenario.h"

#define ERROR(name, text) {NVML_ERROR_##name, #name, text}
static const struct {
    nvmlReturn_t code;
    const char *name, *text;
} errors[] = {
    ERROR(UNINITIALIZED, "Uninitialized"),
    ERROR(INVALID_ARGUMENT, "Invalid Argument"),
    ERROR(NOT_SUPPORTED, "Not Supported"),
    ERROR(NO_PERMISSION, "Insufficient Permissions"),
    ERROR(ALREADY_INITIALIZED, "Already Initialized"),
    ERROR(NOT_FOUND, "Not Found"),
    ERROR(INSUFFICIENT_SIZE, "Insufficient Size"),
    ERROR(INSUFFICIENT_POWER, "Insufficient External Power"),
    ERROR(DRIVER_NOT_LOADED, "Driver Not Loaded"),
    ERROR(TIMEOUT, "Timeout"),
    ERROR(IRQ_ISSUE, "Interrupt Request Issue"),
    ERROR(LIBRARY_NOT_FOUND, "NVML Shared Library Not Found"),
    ERROR(FUNCTION_NOT_FOUND, "Function Not Found"),
    ERROR(CORRUPTED_INFOROM, "Corrupted infoROM"),
    ERROR(GPU_IS_LOST, "GPU is lost"),
    ERROR(RESET_REQUIRED, "GPU requires reset"),
    ERROR(OPERATING_SYSTEM, "GPU access blocked by the operating system"),
    ERROR(LIB_RM_VERSION_MISMATCH, "Driver/library version mismatch"),
    ERROR(IN_USE, "In use by another client"),
    ERROR(MEMORY, "Insufficient Memory"),
    ERROR(NO_DATA, "No data"),
    ERROR(VGPU_ECC_NOT_SUPPORTED, "Not supported with ECC on a vGPU"),
    ERROR(INSUFFICIENT_RESOURCES, "Insufficient Resources"),
    ERROR(FREQ_NOT_SUPPORTED, "Frequency not supported"),
    ERROR(ARGUMENT_VERSION_MISMATCH, "Argument version mismatch"),
    ERROR(DEPRECATED, "Deprecated"),
    ERROR(NOT_READY, "Not ready"),
    ERROR(GPU_NOT_FOUND, "GPU not found"),
    ERROR(INVALID_STATE, "Invalid state"),
    ERROR(RESET_TYPE_NOT_SUPPORTED, "Reset type not supported"),
    ERROR(UNKNOWN, "Unknown Error"),
};

const char *nvmlErrorString(nvmlReturn_t code) {
    for (size_t i = 0; i < COUNT(errors); i++)
        if (errors[i].code == code) return errors[i].text;
    return code == NVML_SUCCESS ? "Success" : "Unknown Error";
}

bool parse_error(const char *text, nvmlReturn_t *error) {
    for (size_t i = 0; i < COUNT(errors); i++) {
        if (strcmp(errors[i].name, text) == 0) {
            *error = errors[i].code;
            return true;
        }
    }
    return false;
}

/* Cuts the next word off `rest`. Double quotes keep spaces; a word that starts with # ends the line. */
char *next_word(char **rest) {
    char *from = *rest + strspn(*rest, " \t\r");
    if (*from == '\0' || *from == '#') return NULL;
    char *word = from, *to = from;
    for (bool quoted = false; *from && (quoted || !isspace((unsigned char)*from)); from++) {
        if (*from == '"') quoted = !quoted;
        else *to++ = *from;
    }
    *rest = *from ? from + 1 : from;
    *to = '\0';
    return word;
}

/* Reads a number and its unit, and gives what follows, or NULL. */
static const char *scan_number(const char *text, uint64_t *number) {
    static const struct {
        const char *name;
        uint64_t factor;
    } units[] = {
        {"KiB", 1ull << 10}, {"MiB", 1ull << 20}, {"GiB", 1ull << 30}, {"W", 1000},
        {"J", 1000},         {"ms", 1000000},     {"s", 1000000000},
    };
    if (!isdigit((unsigned char)text[*text == '-'])) return NULL;
    char *end;
    long double amount = strtold(text, &end);
    for (size_t i = 0; i < COUNT(units); i++) {
        if (strncmp(end, units[i].name, strlen(units[i].name)) == 0) {
            amount *= units[i].factor;
            end += strlen(units[i].name);
            break;
        }
    }
    if (amount > UINT64_MAX || amount < INT64_MIN) return NULL;
    uint64_t whole = amount < 0 ? (uint64_t)(int64_t)amount : (uint64_t)amount;
    *number = whole + (amount >= 0 && amount - whole >= 0.5L);
    return end;
}

bool parse_number(const char *text, uint64_t *number) {
    const char *end = text ? scan_number(text, number) : NULL;
    return end && *end == '\0';
}

bool parse_milliseconds(const char *text, uint64_t *nanoseconds) {
    char *end;
    double milliseconds = strtod(text, &end);
    if (!isdigit((unsigned char)*text) || *end != '\0' || milliseconds > UINT32_MAX) return false;
    *nanoseconds = milliseconds * NS_PER_MS + 0.5;
    return true;
}

bool parse_range(const char *text, unsigned *first, unsigned *last) {
    if (!text || !isdigit((unsigned char)*text)) return false;
    char *end;
    *first = *last = strtoul(text, &end, 10);
    if (*end == '-') *last = strtoul(end + 1, &end, 10);
    return *end == '\0' && *first <= *last;
}

bool parse_value(const char *text, struct value *value) {
    *value = (struct value){.real = strtod(text, NULL)};
    if (strcmp(text, "nan") == 0 || parse_error(text, &value->error)) return true;
    const char *end = scan_number(text, &value->base);
    if (!end || *end != '+') return end && *end == '\0';
    end = scan_number(end + 1, &value->per_second);
    return end && strcmp(end, "/s") == 0;
}

/* A bit error rate as nvidia-smi prints it, such as 3e-12, packed as NVML packs it. */
bool parse_error_rate(const char *text, struct value *value) {
    if (!strstr(text, "e-")) return parse_value(text, value);
    unsigned mantissa, exponent;
    char more;
    if (sscanf(text, "%ue-%u%c", &mantissa, &exponent, &more) != 2) return false;
    *value = (struct value){.base = mantissa << NVML_NVLINK_BER_MANTISSA_SHIFT | exponent};
    return mantissa <= NVML_NVLINK_BER_MANTISSA_WIDTH && exponent <= NVML_NVLINK_BER_EXP_WIDTH;
}

bool parse_text(const char *word, struct text *text) {
    *text = (struct text){0};
    if (parse_error(word, &text->error)) return true;
    return (size_t)snprintf(text->characters, sizeof text->characters, "%s", word) < sizeof text->characters;
}

bool is_uuid(const char *text) {
    for (const char *shape = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"; *shape; shape++, text++)
        if (*shape == '-' ? *text != '-' : !isxdigit((unsigned char)*text)) return false;
    return *text == '\0';
}
