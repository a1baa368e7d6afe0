/* PyTorch polls this until it is told that the communicator is idle. */
int ncclCommGetAsyncError(void *communicator, int *error) {
  *error = 0;
  return 0;
}
