"""Files of addresses: one a line, or a table as a spreadsheet, an explorer or a wallet saves it."""
