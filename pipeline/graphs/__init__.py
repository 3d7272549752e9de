"""MK-EDG's method: ranked concepts, samples and context graphs."""
