calls_sources = files('calls.c', '../../../common/quantity.c')
