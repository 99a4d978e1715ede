#include "common/processors.h"

#include <stdio.h>
#include <stdlib.h>

static void parse_list(const char *text, cpu_set_t *listed)
{
    char *end;

    do {
        unsigned long first = strtoul(text, &end, 10);
        unsigned long last = *end == '-' ? strtoul(end + 1, &end, 10) : first;

        for (unsigned long i = first; end != text && i <= last && i < CPU_SETSIZE; i++)
            CPU_SET(i, listed);
        text = end + 1;
    } while (*end == ',');
}

void rfs_processors_narrow(cpu_set_t *set, const char *path)
{
    FILE *file = fopen(path, "re");
    char text[4096];
    cpu_set_t listed;

    if (!file)
        return;
    CPU_ZERO(&listed);
    if (fgets(text, sizeof(text), file))
        parse_list(text, &listed);
    fclose(file);
    CPU_AND(&listed, &listed, set);
    if (CPU_COUNT(&listed))
        *set = listed;
}
