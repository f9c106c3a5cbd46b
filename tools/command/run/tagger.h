/* Copies the output of PEs to ours in whole lines, each marked with its PE. */
#ifndef ONEHOP_COMMAND_RUN_TAGGER_H
#define ONEHOP_COMMAND_RUN_TAGGER_H

typedef struct tagger tagger_t;

tagger_t *tagger_create(int max_streams);
/* Returns the descriptor that `pe` should have in place of `target_fd`. The caller closes it. */
int tagger_add_stream(tagger_t *tagger, int pe, int target_fd);
/* Copies in a thread, so that a slow reader holds up no signal. The descriptor that is returned becomes readable
 * once every stream has ended and is written out. */
int tagger_start(tagger_t *tagger);

#endif
