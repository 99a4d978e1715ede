#include "tools/ctl/doctor/doctor.h"

#include "common/text.h"
#include "tools/ctl/core/screen.h"

#include <stdarg.h>

enum { LEVEL_WIDTH = 8, CHECK_WIDTH = 12, INDENT = 2 + LEVEL_WIDTH + CHECK_WIDTH };

#define LONGEST_MESSAGE 2048

void rfs_doctor_begin(struct rfs_doctor *doctor, const char *format, ...)
{
    bool is_first = !doctor->subject[0];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(doctor->subject, sizeof(doctor->subject), format, arguments);
    va_end(arguments);
    if (doctor->json)
        return;
    if (!is_first)
        putchar('\n');
    rfs_say(RFS_STRONG, "%s", doctor->subject);
    putchar('\n');
}

void rfs_doctor_find(struct rfs_doctor *doctor, enum rfs_level level, const char *check,
                     const char *format, ...)
{
    static const char *const names[RFS_LEVEL_COUNT] = { "ok", "note", "warning", "problem" };
    static const enum rfs_tone tones[RFS_LEVEL_COUNT] = { RFS_GOOD, RFS_PLAIN, RFS_CAUTION,
                                                          RFS_BAD };
    char message[LONGEST_MESSAGE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    doctor->counts[level]++;
    json_array_append_new(doctor->findings,
                          json_pack("{s:o, s:s, s:s, s:o, s:n}", "subject",
                                    rfs_text_json(doctor->subject), "check", check, "level",
                                    names[level], "message", rfs_text_json(message), "fix"));
    if (doctor->json)
        return;
    rfs_say(tones[level], "  %-*s", LEVEL_WIDTH, names[level]);
    rfs_say(RFS_PLAIN, "%-*s", CHECK_WIDTH, check);
    rfs_say_wrapped(INDENT, "%s", message);
}

void rfs_doctor_fix(struct rfs_doctor *doctor, const char *format, ...)
{
    char fix[LONGEST_MESSAGE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(fix, sizeof(fix), format, arguments);
    va_end(arguments);
    rfs_json_set_text(json_array_get(doctor->findings, json_array_size(doctor->findings) - 1),
                      "fix", fix);
    if (doctor->json)
        return;
    rfs_say(RFS_STRONG, "%*s", INDENT, "fix: ");
    rfs_say_wrapped(INDENT, "%s", fix);
}
