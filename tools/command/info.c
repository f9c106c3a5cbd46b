/* `onehop info`: runs onehop-info, which links the library. */
#include "commands.h"

#include "layout.h"
#include "process.h"
#include "support.h"
#include "tools/command/run/simulator.h"

#include <string.h>

int info_command(const char *const *arguments)
{
    list_t argv = {0};
    bool simulated = false;
    list_add(&argv, require_part(find_layout()->info_program));
    for (; *arguments; arguments++) {
        if (strcmp(*arguments, "--sim") == 0)
            simulated = true;
        else
            list_add(&argv, *arguments);
    }
    if (simulated) {
        simulator_enable();
        simulator_mention_missing_nic();
        simulator_size_node(1);
    }
    become_program(argv.items);
}
