mkdir invoices
printf 'Vendor: Acme Tools\nDate: 2026-03-02\nItems: Hammer, amount 120\n' > invoices/1.txt
printf 'Total: 120\nCurrency: EUR\n' >> invoices/1.txt
