/* A library that a program loads only as it runs. */
long plugged(long id, const char *text);

long plugged(long id, const char *text)
{
    return id + text[0];
}
