"""The hand-tuned paths. Each file has a plain form, which says what is computed, and a faster one, tested against it.

Most of the faster forms have gradients written by hand, so they work under `grad` but not under `jvp`.
"""
