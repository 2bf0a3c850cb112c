/* libbus-ghc: the garbage collections of a Haskell program, as spans and counters. */
#ifndef TRACEBUS_GHC_H
#define TRACEBUS_GHC_H

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Opens the bus and hooks into GHC's running runtime, keeping any earlier gcDoneHook. Returns 0 or
 * -errno. Further calls do nothing. From Haskell:
 *
 *     foreign import ccall unsafe "tbus_ghc_open" traceCollections :: IO CInt
 */
int tbus_ghc_open(void);

#ifdef __cplusplus
}
#endif

#endif
